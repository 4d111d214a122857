package interp

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/interp/internal/check"
)

// The corpus compares these forms with the compiler. Here they meet redefinition, and Go 1.26.
var newerForms = []struct{ name, cells, want, refusal string }{
	{
		name: "a promoted field as a key",
		cells: `type base struct{ A, B int }
			type outer struct{ base }
			---
			func build() outer { return outer{B: 2} }
			---
			type base struct{ B, C int }
			fmt.Println(build())`,
		want:    "{{2 0}}\n",
		refusal: "a promoted field as a key needs a gotpu built with Go 1.27",
	},
	{
		name: "a generic method",
		cells: `type box[E any] struct{ v E }
			b := box[int]{3}
			---
			func (b box[E]) With[T any](t T) string { return fmt.Sprint(b.v, t, suffix) }
			suffix := "!"
			use := func() string { return b.With(1.5) }
			fmt.Println(use())
			---
			func (b box[E]) With[T any](t T) string { return fmt.Sprint(t, b.v) }
			fmt.Println(use(), b.With[bool](true))`,
		want:    "3 1.5!\n1.5 3 true 3\n",
		refusal: "a generic method needs a gotpu built with Go 1.27",
	},
	{
		name: "inference in a literal",
		cells: `func show[T any](v T) string { return fmt.Sprintf("%T", v) }
			---
			fmt.Println([]func(int8) string{show}[0](1))`,
		want:    "int8\n",
		refusal: "which Go 1.27 infers in more places",
	},
}

func TestFormsOfGo127RunOrAreRefusedByName(t *testing.T) {
	for _, c := range newerForms {
		t.Run(c.name, func(t *testing.T) {
			n := open(t)
			if !check.Supports("go1.27") {
				cells := strings.Split(c.cells, "---")
				n.run(cells[0])
				n.wantError(cells[1], c.refusal)
			} else if got, compiled := n.play(c.cells), n.exported(); got != c.want || compiled != c.want {
				t.Errorf("the session prints %q and its export %q, want %q", got, compiled, c.want)
			}
		})
	}
}

func TestAPromotedFieldIsOfferedAsAKeyOnlyWhereItIsAllowed(t *testing.T) {
	matches, _ := open(t).Complete("type base struct{ Width int }\ntype outer struct{ base }\nouter{Wid")
	if offered := len(matches) == 1 && matches[0].Text == "Width"; offered != check.Supports("go1.27") {
		t.Errorf("%s offers %v", check.Language, matches)
	}
}

func TestGoNBsArgumentsAreRefusedByName(t *testing.T) {
	open(t).wantError("x := 1\n%% --name=value\nx", "[1]:2:1: a line of %% takes no arguments here")
}

func TestAPackageIsCheckedAsItsModulesVersionOfGo(t *testing.T) {
	const source = `package shapes
		type Base struct{ A, B int }
		type Outer struct{ Base }
		func (o Outer) Pair[T any](t T) (int, T) { return o.B, t }
		var Sample = Outer{B: 2}`
	dir := inModule(t, map[string]string{"shapes/shapes.go": source})
	n := open(t)
	n.wantError(`import "example.com/own/shapes"`, "method")
	if check.Supports("go1.27") {
		writeFiles(t, dir, map[string]string{"go.mod": "module example.com/own\n\ngo 1.27\n"})
		n.want("import \"example.com/own/shapes\"\nshapes.Sample.Pair(true)", "2, true")
	}
}

func TestALiteralThatUsesAPackageIsOutdatedWhenThatIsReadAgain(t *testing.T) {
	dir := inModule(t, map[string]string{"rate/rate.go": "package rate\nconst Value = 1"})
	n := open(t)
	n.want("import \"example.com/own/rate\"\nf := func() int { return rate.Value }\nf()", "1")
	n.want("import \"example.com/own/rate\"\nf()", "1")
	writeFiles(t, filepath.Join(dir, "rate"), map[string]string{"rate.go": "package rate\nconst Value = 20"})
	n.want("import \"example.com/own/rate\"\nrate.Value", "20")
	n.wantError("f()", "still uses the package example.com/own/rate that [3] replaced; run [1] again")
}
