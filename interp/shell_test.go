//go:build unix

package interp

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/profiler"
)

func inFolder(t *testing.T, files map[string]string) string {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Chdir(dir)
	for name, text := range files {
		if os.MkdirAll(filepath.Dir(name), 0o755) != nil || os.WriteFile(name, []byte(text), 0o644) != nil {
			t.Fatal(name)
		}
	}
	return dir
}

func (n *notebook) wantMatches(text, want string) {
	n.t.Helper()
	matches, _ := n.Complete(text)
	var got []string
	for _, m := range matches {
		got = append(got, m.Text)
	}
	if strings.Join(got, ",") != want {
		n.t.Errorf("%q is completed by %q, want %s", text, got, want)
	}
}

func TestCommands(t *testing.T) {
	inFolder(t, nil)
	n := open(t)
	n.want("fmt.Print(1);\n!echo a // b; echo c >&2\nfmt.Print(2);", "1a // b\n2")
	if n.stderr.String() != "c\n" {
		t.Errorf("%q", n.stderr.String())
	}
	n.wantError("!exit 3\n!touch late", "[2]:1: !exit 3: exit status 3")
	n.wantError("!touch early\nnothing", "undefined: nothing")
	n.want("!ls; cat", "")
	n.want("ls := false\n!ls", "true")
	n.want("! ls -d .\n!ls", ".\ntrue")
	n.wantMatches("!strings.HasP", "HasPrefix")

	n.interrupt("!trap '' INT; echo; sleep 600")
}

func TestFoldersAndVariables(t *testing.T) {
	dir := inFolder(t, map[string]string{"my data/a.txt": "a\n", "my.txt": ""})
	t.Setenv("HOME", dir)
	t.Setenv("GOTPU_TEST_A", "")
	t.Setenv("GOTPU_TEST_TOKEN", "hunter2")
	n := open(t)
	n.wantMatches("%cd my", "my data/")
	n.wantMatches("%load ~/my data/", "~/my data/a.txt")
	n.wantMatches("!wc -l my.", "my.txt")
	n.wantError("%cd -", "has not been changed")
	n.wantError("%cd my dat", "my dat: no such file or directory", "did you mean my data?")
	n.want("%cd my data\n!cat a.txt\n%cd -\n%cd \"my data\"\n%cd", strings.ReplaceAll("D/my data\na\nD\nD/my data\nD\n", "D", dir))

	for _, form := range []string{"=a b=c", " a b=c", ` = "a b=c"`, "='a b=c' // why"} {
		n.want("%env GOTPU_TEST_A=\n%env GOTPU_TEST_A"+form+"\n%env GOTPU_TEST_A\n!echo $GOTPU_TEST_A", "a b=c\na b=c\n")
	}
	list := n.run("%env GOTPU_TEST_A=http://me:hunter2@example.com/x\n%env")
	if strings.Contains(list, "hunter2") || !strings.Contains(list, "GOTPU_TEST_A=http://<hidden>@example.com/x\n") {
		t.Error("a secret is listed")
	}
	n.wantMatches("%env GOTPU_TEST_TOK", "GOTPU_TEST_TOKEN")
	n.wantError("%env GOTPU_TEST_B", "GOTPU_TEST_B is not set")
	n.wantError("%env =1", "the form is")
}

func TestLoad(t *testing.T) {
	inFolder(t, map[string]string{
		"a.go":    "\xef\xbb\xbfpackage main\r\n\r\nfunc half(n int) int {\r\n\treturn 10 / n\r\n}\r\n",
		"cell.go": "%load a.go\nfive := half(2)",
		"bad.go":  "x := 1\nnothing()", "self.go": "%load self.go", "big.go": strings.Repeat(" ", MaxCellBytes+1), "binary": "\x00\x00\x00\x01",
	})
	n := open(t)
	n.want("%load cell.go\nfive", "5")
	n.wantError("half(0)", "a.go:4: panic", "return 10 / n", "from [2]:1")
	n.want("!echo 'six := 6' > new.go\n%load new.go\nsix", "6")
	for file, want := range map[string]string{
		"bad.go": "bad.go:2:1: undefined: nothing", "self.go": "load itself", "cel.go": "did you mean cell.go?", "big.go": "larger than the limit",
		"binary": "not a text file", ".": "is a directory", "": "the form is",
	} {
		n.wantError("%load "+file, want)
	}
}

func TestReset(t *testing.T) {
	dir := inFolder(t, nil)
	n := open(t)
	n.run("%mode fuse\nimport u \"net/url\"\ntype point struct{ X int }\nx, net := tensor.Ones(256, 256), nn.NewLinear(8, 8)\n" +
		"func f() float64 { return x.Sum().Item() }\ngo func() { for { runtime.Gosched(); f() } }()")
	n.wantError("%reset\nx", "undefined: x")
	n.want("f()", "65536")
	n.want("%reset\nx := \"new\"\ntype point string\nfmt.Sprintf(\"%s %T\", x, point(x))", `"new main.point"`)
	for _, gone := range []string{"f", "net", "u.URL{}"} {
		n.wantError(gone, "undefined")
	}
	if r := read[profiler.HBM](n, "%hbm"); r.LiveBytes != 0 || len(read[profiler.Tensors](n, "%who").Tensors) > 0 {
		t.Errorf("%+v", r)
	}
	n.want("%mode\ntensor.Zeros(1);\n%export out", "fuse\n")
	if text, _ := os.ReadFile(filepath.Join(dir, "out", "main.go")); strings.Contains(string(text), "Ones") || !strings.Contains(string(text), `"fuse"`) {
		t.Errorf("%s", text)
	}
}

func TestControlsWithoutJupyter(t *testing.T) {
	n := open(t)
	n.want(`gain, on := widgets.NewSlider("gain", 0, 2, 1), widgets.NewCheckbox("on\x1b", true)
		again := widgets.NewButton("again")
		widgets.Interact(func() { fmt.Println(gain.Value(), on.Value()) }, widgets.Row(gain, on), again)`, "1 true\n")
	if b := n.shown[0]; b[display.Text] != "gain: 1 (from 0 to 2)   on\ufffd: [x]\n[ again ]" || b[display.View] != "" {
		t.Errorf("%q", b)
	}
	n.want("gain.Set(7); gain.Set(2); on.Set(false); again.Click()", "2 true\n2 false\n2 false\n")
	n.run("%chip v4\n%panel")
	if text := n.shown[0][display.Text]; !strings.Contains(text, "[v4]") || !strings.Contains(text, "0 B of 30.8 GiB in use (modelled)") {
		t.Error(text)
	}
	n.want(`_, err := widgets.Input("? "); fmt.Print(err)`, "? EOF")
	if help := n.run("tensor.Zeros?"); help != n.run("?tensor.Zeros") || !strings.HasPrefix(help, "func Zeros") {
		t.Error(help)
	}
	for text, want := range map[string]string{
		`widgets.NewSlider("a", 1, 0, 5)`:               "must be finite and rising",
		`widgets.NewIntSlider("a", 0, 3, 5)`:            "the value 5 is not between 0 and 3",
		`widgets.NewLogSlider("a", 0, 1, 1)`:            "must be above 0",
		`widgets.NewDropdown("a", "relu").Set("reul")`:  "did you mean relu?",
		`gain.Set(math.NaN())`:                          "NaN",
		`gain.OnChange(nil)`:                            "the function is nil",
		`new(widgets.Text).Value()`:                     "nil or a zero value",
		`var none *widgets.Dropdown; widgets.Row(none)`: "nil or a zero value",
	} {
		n.wantError(text, want)
	}
}
