package typo

import (
	"strings"
	"testing"
)

func TestHint(t *testing.T) {
	names := []string{"weights", "MatMul", "loss", "x", "Println", "Printf"}
	for word, want := range map[string]string{
		"wegihts": "weights", "matmul": "MatMul", "los": "loss", "X": "x", "Printn": "Println", "PrintLine": "Println", "y": "", "bias": "", "loss": "",
	} {
		if got := strings.TrimSuffix(strings.TrimPrefix(Hint(word, names), "; did you mean "), "?"); got != want {
			t.Errorf("%s gives %q, want %q", word, got, want)
		}
	}
}
