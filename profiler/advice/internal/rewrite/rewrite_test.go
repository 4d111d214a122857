package rewrite

import (
	"go/ast"
	"testing"

	"github.com/gotpu/gotpu/internal/source"
)

const definitions = `const epochs = 3
func step() *T {
	return loss(x)
}`

// withCell returns the definitions as "[1]", and a cell as "[2]".
func withCell(text string) *Sources {
	return New([]string{"[1]", "[2]"}, func(name string) string { return map[string]string{"[1]": definitions, "[2]": text}[name] })
}

var inStep = source.Pos{Unit: "[1]", Line: 3}

func TestTimesMultipliesTheLoopsThatRunALine(t *testing.T) {
	for text, want := range map[string]int{
		"for range 7 { step() }":                                           7,
		"for range epochs { for i := 0; i < 5; i++ { step() } }":           15,
		"for range 4 { for range 9 { other() }; step() }":                  4,
		"func epoch() { for range 6 { step() } }\nfor range 2 { epoch() }": 12,
		"for range len(xs) { step() }":                                     0,
		"for i := 2; i < 5; i++ { step() }":                                0,
		"step()\nfor range 7 { step() }":                                   0,
	} {
		if got := withCell(text).Times("[2]", inStep); got != want {
			t.Errorf("%s\nruns the line %d times, want %d", text, got, want)
		}
	}
}

func TestComesFromFollowsAVariableAndAResult(t *testing.T) {
	for text, want := range map[string]bool{
		"kept[0] = step()":                  true,
		"l := step()\nkept[0] = l":          true,
		"l := step()\nkept[0] = l.Item()":   false,
		"l := step()\nl = f()\nkept[0] = l": false,
		"kept[0] = unknown":                 false,
	} {
		s := withCell(text)
		all := All[*ast.AssignStmt](s)
		last := all[len(all)-1]
		if got := s.ComesFrom(last, last.Syntax.(*ast.AssignStmt).Rhs[0], inStep); got != want {
			t.Errorf("%s\ngives %v", text, got)
		}
	}
}

func TestSplicesOnOneLineMakeOneEdit(t *testing.T) {
	s := withCell("%mode fuse\nfor range 2 {\n\tuse(\"é\", step(), step()) // twice\n}")
	at := source.Pos{Unit: "[2]", Line: 3}
	calls := s.Calls(at, "step")
	splices := []Splice{calls[0].Statement().Before("prepare()")}
	for _, c := range calls {
		splices = append(splices, c.Append(c.CallExpr, ".Detach()"))
	}
	want := Edit{At: at, Old: "\tuse(\"é\", step(), step()) // twice", New: "\tprepare()\n\tuse(\"é\", step().Detach(), step().Detach()) // twice"}
	if got := s.Edits(splices); len(got) != 1 || got[0] != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
