package interp

import (
	"archive/zip"
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/interp/internal/docs"
	"github.com/gotpu/gotpu/interp/internal/symbols"
	"github.com/gotpu/gotpu/profiler"
)

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

// inModule makes a folder inside a new module the working directory.
func inModule(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{"go.mod": "module example.com/own\n\ngo 1.26\n", "notebooks/.keep": ""})
	writeFiles(t, dir, files)
	t.Chdir(filepath.Join(dir, "notebooks"))
	t.Setenv("GOPROXY", "off")
	return dir
}

const shapes = `// Package shapes measures.
package shapes

import (
	_ "embed"
	"fmt"

	"example.com/own/internal/unit"
)

//go:embed name.txt
var Name string

var Made = unit.Next()

func init() { fmt.Println("shapes after", Made) }

type square struct{ side float64 }

func (s square) Area() float64 { return s.side * s.side }

// Square returns a shape.
func Square(side float64) square { return square{side} }

type Stack[T any] struct{ items []T }

func (s *Stack[T]) Push(v T) { s.items = append(s.items, v) }
func (s *Stack[T]) At(i int) T {
	return s.items[i]
}
`

var ownModule = map[string]string{
	"shapes/shapes.go": shapes, "shapes/name.txt": "flat", "shapes/shapes_test.go": "package shapes\nvar Name int", "shapes/other_plan9.go": "package shapes\nvar Name int",
	"internal/unit/unit.go": "package unit\nvar count int\nfunc Next() int { count++; return count }",
}

func TestPackagesOfTheEnclosingModule(t *testing.T) {
	dir := inModule(t, ownModule)
	n := open(t)
	want := n.play(`import "example.com/own/shapes"
		type p struct{ x int }
		s, sq := shapes.Stack[p]{}, shapes.Square(2)
		func area() float64 { return shapes.Square(3).Area() }
		---
		import ("encoding/binary"; "example.com/own/shapes")
		order := binary.BigEndian
		func private() string { return fmt.Sprint(order, sq) }
		defer fmt.Println(private())
		s.Push(p{1})
		fmt.Printf("%s %d %+v %T %v %#v\n", shapes.Name, shapes.Made, s, s, sq.Area(), sq)`)
	if got := n.exported(); got != want || !strings.HasPrefix(want, "shapes after 1\nflat 1 ") {
		t.Errorf("the session prints %q, and compiled Go %q", want, got)
	}
	n.wantError("sq.side", "sq.side undefined (cannot refer to unexported field side)")
	n.wantError("s.At(3)", filepath.Join("shapes", "shapes.go")+":29: panic: runtime error: index out of range [3] with length 1\n    return s.items[i]\n  from [5]:1")
	n.want("?shapes.Square", "func Square(side float64) square\n\nSquare returns a shape.\n")

	writeFiles(t, dir, map[string]string{"shapes/shapes.go": strings.Replace(shapes, "s.side * s.side", "-s.side", 1)})
	n.want("area()", "9")
	n.want("import \"example.com/own/shapes\"\nfmt.Sprint(area(), sq.Area())", "shapes after 2\n\"-3 4\"")
	writeFiles(t, dir, map[string]string{"internal/unit/unit.go": "package unit\nfunc Next() int { return 70 }"})
	n.want("import \"example.com/own/internal/unit\"\nunit.Next() + shapes.Made", "shapes after 70\n140")
	if got := n.exported(); !strings.HasSuffix(got, "140\n") {
		t.Errorf("the export prints %q", got)
	}
}

func TestAPackageThatUsesTensors(t *testing.T) {
	inModule(t, map[string]string{"layers/layers.go": `package layers
		import ("github.com/gotpu/gotpu/tensorrt/nn"; "github.com/gotpu/gotpu/tensorrt/tensor")
		var Bias = tensor.Ones(2)
		type Shift struct{ *nn.Linear }
		func (s Shift) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Add(Bias) }`})
	inEachMode(t, func(n *notebook) {
		n.want("import \"example.com/own/layers\"\nnet := nn.Sequential{layers.Shift{nn.NewLinear(1, 1)}, layers.Shift{}}\nnet.Forward(tensor.Ones(2))", "f32[2] [3 3]")
		if got, want := owners(profiler.HBMAfterGC()), []string{"layers.Bias", "net.0.bias", "net.0.weight"}; !slices.Equal(got, want) {
			n.t.Errorf("got %q", got)
		}
	})
}

func TestAnOlderModuleSharesItsLoopVariables(t *testing.T) {
	inModule(t, map[string]string{"go.mod": "module example.com/own\n\ngo 1.21\n", "old/old.go": `package old
		func Last() (all []*int) {
			for i := 0; i < 2; i++ { all = append(all, &i) }
			for _, v := range []int{7, 8} { all = append(all, &v) }
			return all
		}`})
	n := open(t)
	if got := n.play("import \"example.com/own/old\"\nfor _, p := range old.Last() { fmt.Print(*p) }"); got != n.exported() || got != "2288" {
		t.Errorf("got %q", got)
	}
}

func TestAPackageThatCannotBeInterpretedSaysWhy(t *testing.T) {
	inModule(t, map[string]string{
		"c/c.go":         "package c\n\n// int one() { return 1; }\nimport \"C\"\n\nfunc One() int { return int(C.one()) }",
		"fast/fast.go":   "package fast\nfunc Sum([]int) int",
		"fast/fast.s":    "",
		"uses/uses.go":   "package uses\nimport _ \"example.com/own/fast\"",
		"wrong/wrong.go": "package wrong\n\nvar N int = \"one\"",
		"tool/main.go":   "package main\nfunc main() {}",
		"a/a.go":         "package a\nimport _ \"example.com/own/b\"",
		"b/b.go":         "package b\nimport _ \"example.com/own/a\"",
		"files/files.go": "package files\nimport \"embed\"\n//go:embed files.go\nvar All embed.FS",
	})
	n := open(t)
	for importPath, want := range map[string]string{
		"example.com/own/c":                     "it needs cgo; only pure Go can be interpreted",
		"example.com/own/uses":                  "it imports example.com/own/fast, which has assembly",
		"example.com/own/fast":                  "fast.go:2:6: Sum has no body in Go",
		"example.com/own/wrong":                 "wrong.go:3:13: cannot use \"one\" (untyped string constant) as int value in variable declaration\n    var N int = \"one\"\n                ^",
		"example.com/own/tool":                  "is a program",
		"example.com/own/a":                     "import cycle",
		"example.com/own/files":                 "only a string or a []byte can be embedded",
		"example.com/other":                     "fetch it with %get example.com/other",
		"encoding/jsno":                         "did you mean encoding/json?",
		"internal/abi":                          "only compiled code can use",
		"../c":                                  "starts with its module's path",
		"-n":                                    "cannot import",
		"github.com/gotpu/gotpu/tensorrt/tensr": "did you mean github.com/gotpu/gotpu/tensorrt/tensor?",
	} {
		n.wantError("import \""+importPath+"\"", want)
	}
}

// serveModule makes the Go tool fetch from a proxy on loopback that has one module.
func serveModule(t *testing.T, name string, files map[string]string) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for file, text := range files {
		f, _ := w.Create(name + "@v1.0.0/" + file)
		_, _ = f.Write([]byte(text))
	}
	_ = w.Close()
	answers := map[string]string{"list": "v1.0.0", "v1.0.0.info": `{"Version":"v1.0.0"}`, "v1.0.0.mod": files["go.mod"], "v1.0.0.zip": archive.String()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer, ok := answers[strings.TrimPrefix(r.URL.Path, "/"+name+"/@v/")]; ok {
			_, _ = w.Write([]byte(answer))
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	for key, value := range map[string]string{"GOPROXY": server.URL, "GOSUMDB": "off", "GOPRIVATE": "", "GONOPROXY": "", "GOFLAGS": "-modcacherw", "GOMODCACHE": t.TempDir()} {
		t.Setenv(key, value)
	}
}

func TestGet(t *testing.T) {
	for name, enclosed := range map[string]bool{"in a module": true, "outside one": false} {
		t.Run(name, func(t *testing.T) {
			dir := inModule(t, ownModule)
			if !enclosed {
				t.Chdir(t.TempDir())
			}
			serveModule(t, "example.com/words", map[string]string{
				"go.mod":   "module example.com/words\n\ngo 1.23\n",
				"words.go": "package words\nimport (\"iter\"; \"strings\")\nfunc Each(s string) iter.Seq[string] { return strings.FieldsSeq(s) }",
			})
			n := open(t)
			n.wantError("%get example.com/none", "%get: go: ", "example.com/none")
			n.wantError("%get -x", "the form is %get MODULE")
			want := n.play("%get example.com/words\nimport \"example.com/words\"\nslices.Collect(words.Each(\"a b\"))")
			if got := n.exported(); got != want || got != "[a b]\n" {
				t.Errorf("the session prints %q, and compiled Go %q", want, got)
			}
			if enclosed {
				n.want("import \"example.com/own/shapes\"", "shapes after 1\n")
			}
			if text, _ := os.ReadFile(filepath.Join(dir, "go.mod")); strings.Contains(string(text), "words") {
				t.Errorf("the user's go.mod has become %s", text)
			}
		})
	}
}

// The Go installation lists what the standard library exports.
func TestTheStandardLibraryIsWhole(t *testing.T) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	n := open(t)
	for _, importPath := range symbols.Paths() {
		n.run("import p \"" + importPath + "\"")
		offered := map[string]bool{}
		matches, _ := n.Complete("p.")
		for _, m := range matches {
			offered[m.Text] = true
		}
		for name := range docs.Read(filepath.Join(strings.TrimSpace(string(root)), "src", importPath)) {
			// What differs between systems is left out.
			if name != "" && !strings.Contains(name, ".") && !offered[name] && importPath != "syscall" {
				t.Errorf("%s.%s is missing", importPath, name)
			}
		}
	}
}
