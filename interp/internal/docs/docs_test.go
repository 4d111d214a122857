package docs

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	p := Parse(`
// A box holds a value.
type box[T any] struct {
	// V is the value.
	V T
}

// Get returns the value.
func (b *box[T]) Get() T { return b.V }`)
	for key, want := range map[string]string{"box": "A box holds a value.", "box.V": "V is the value.", "box.Get": "Get returns the value."} {
		if got := strings.TrimSpace(p[key].Doc); got != want {
			t.Errorf("the comment of %s is %q, want %q", key, got, want)
		}
	}
	if got := p["box.Get"].Decl; got != "func (b *box[T]) Get() T" {
		t.Errorf("the method is declared as %q", got)
	}
}

func TestCompiled(t *testing.T) {
	for path, name := range map[string]string{"strings": "HasPrefix", "github.com/gotpu/gotpu/tensorrt/tensor": "Ones"} {
		if entry := Compiled(path)[name]; !strings.HasPrefix(entry.Decl, "func "+name+"(") || !strings.HasPrefix(entry.Doc, name+" ") {
			t.Errorf("%s.%s is %+v", path, name, entry)
		}
	}
}
