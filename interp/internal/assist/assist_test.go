package assist

import (
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
)

const declarations = `// A point is a place.
type point struct {
	// X is across.
	X, Y int
}

// Scale multiplies both coordinates.
func (p point) Scale(by int) point { return p }

var origin point
`

func TestComplete(t *testing.T) {
	scope := check.NewScope(nil)
	for text, want := range map[string][]string{
		declarations + "origin.":                   {"Scale", "X", "Y"},
		declarations + "origin.Scale(2).S":         {"Scale"},
		declarations + "if true { print(orig":      {"origin"},
		declarations + "go func() { origin.Sc":     {"Scale"},
		"this is no Go\nstrings.HasP":              {"HasPrefix"},
		"for index := range 3 { inde":              {"index"},
		"fallth":                                   {"fallthrough"},
		`import "container/l`:                      {"container/list"},
		`fmt.Println("strings.HasP`:                nil,
		"// strings.HasP":                          nil,
		"größe := 1\ngrö":                          {"größe"},
		"func() { hidden := 1; _ = hidden }\nhidd": nil,
	} {
		matches, _ := Complete(scope, text)
		var got []string
		for _, m := range matches {
			got = append(got, m.Text)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q is offered %v, want %v", strings.TrimPrefix(text, declarations), got, want)
		}
	}
}

func TestHelp(t *testing.T) {
	scope := check.NewScope(nil)
	earlier, err := cell.Parse(cell.Part{Text: declarations, Pos: source.Pos{Unit: "[1]", Line: 1}})
	if err != nil {
		t.Fatal(err)
	}
	unit, err := scope.Check(check.Offline(), "[1]", earlier)
	if err != nil {
		t.Fatal(err)
	}
	unit.Commit()
	for ending, want := range map[string]string{
		"point":           "A point is a place.",
		"origin.X":        "X is across.",
		"origin.Scale":    "func (p point) Scale(by int) point\n\nScale multiplies both coordinates.",
		"origin.Scale(1+": "Scale multiplies both coordinates.",
		"math.MaxInt8":    "= 127",
	} {
		if got := Help(scope, "var origin point\n"+ending); !strings.Contains(got, want) {
			t.Errorf("the help for %s is %q, want %q", ending, got, want)
		}
	}
	if got := Help(scope, "strings.HasPrefx"); got != "" {
		t.Errorf("the help for an unknown name is %q", got)
	}
	if got := Hint(scope, "strings.HasPrefx"); !strings.Contains(got, "HasPrefix?") {
		t.Errorf("the hint is %q", got)
	}
}
