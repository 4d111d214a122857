package interp

import (
	"strings"
	"testing"
)

const declared = `weights := tensor.Ones(2)
data := struct{ ReadCount int }{}
// Layer is one of many.
type Layer struct {
	sync.Mutex
	// Width counts its outputs.
	Width int
}
// Widen makes it wider.
func (l *Layer) Widen(by int) *Layer { return l }
func first[T any](all []T) T { return all[0] }`

func TestCompletion(t *testing.T) {
	n := open(t)
	n.run(declared)
	for text, want := range map[string]string{
		"x := wei":                          "weights",
		"f(1, weights.Mul(2).Log":           "Log Log1p Log2 LogSoftmax LogSumExp",
		"tensor.Ran":                        "Rand RandInt RandPerm Randn Range",
		"data.ReadC":                        "ReadCSV ReadCount",
		"first([]*Layer{}).Widen(1).\n\tWi": "Widen Width",
		"Layer{}.TryL":                      "TryLock",
		"&Layer{Wi":                         "Width",
		"slices.SortS":                      "SortStableFunc",
		"%mode fuse\nwhen := time.Now()\nwhen.YearD":                 "YearDay",
		"func f(layers []Layer) {\n\tfor _, l := range laye":         "layers",
		"func f(l Layer) {\n\tif inner := l; inner.Wid":              "Widen Width",
		"for _, word := range []error{} {\n\tswitch {\n\tcase word.": "Error",
		"var wg sync.WaitGroup\ngo func() {\n\tdefer wg.Do":          "Done",
		"defer weights.Fre":                    "Free Freeze",
		"x := (\nweights.Fre":                  "Free Freeze",
		"1 +* ]\nweights.Fre":                  "Free Freeze",
		"import \"net/url\"\nurl.ParseQ":       "ParseQuery",
		"import (\n\t\"fmt\"\n\t\"encoding/cs": "encoding/csv",
		"fallth":                               "fallthrough",
		"appe":                                 "append",
		"%mo":                                  "%mode",
		"x := 1\n%%":                           "%%compare %%profile %%time %%timeit",
		"%precision hi":                        "high highest",
		"%chip ":                               "v4 v5e v5p v6e v7x",
		"%hbm -":                               "--json",
		"?tensor.Ze":                           "Zeros ZerosLike",
		"%help %ex":                            "%export",
		"s := \"wei":                           "",
		"// wei":                               "",
		"nothing.":                             "",
		"(.":                                   "",
	} {
		matches, _ := n.Complete(text)
		var got []string
		for _, m := range matches {
			got = append(got, m.Text)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
	for text, want := range map[string]Match{
		"weights.MatM": {Text: "MatMul", Kind: "function", Signature: "func (t *Tensor) MatMul(other *Tensor) *Tensor"},
		"strings.Repe": {Text: "Repeat", Kind: "function", Signature: "func Repeat(s string, count int) string"},
		"firs":         {Text: "first", Kind: "function", Signature: "func first[T any](all []T) T"},
		"Laye":         {Text: "Layer", Kind: "type", Signature: "type Layer struct"},
	} {
		if matches, _ := n.Complete(text); len(matches) != 1 || matches[0] != want {
			t.Errorf("%q gives %v", text, matches)
		}
	}
}

func TestHelp(t *testing.T) {
	n := open(t)
	n.run(declared)
	// The cursor is at the bar.
	for text, want := range map[string]string{
		"tensor.Ra|ndn(2)":           "func Randn(shape ...int) *Tensor\n\nRandn draws",
		"weights.Mul(2).MatMul(|":    "func (t *Tensor) MatMul(other *Tensor) *Tensor\n\nMatMul returns",
		"strings.Repeat(\"(a|":       "func Repeat(s string, count int) string\n\nRepeat returns",
		"fmt.Println(len(data), |)":  "func Println(",
		"new(Layer).Widen|":          "func (l *Layer) Widen(by int) *Layer\n\nWiden makes it wider.",
		"new(Layer).Width|":          "Width int\n\nWidth counts its outputs.",
		"new(Layer).Lock|":           "func (m *Mutex) Lock()\n\nLock locks",
		"Layer|":                     "type Layer struct {",
		"var r io.Reader\nr.Read|":   "func (Reader) Read(p []byte) (n int, err error)",
		"local := []Layer{}\nlocal|": "var local []Layer",
		"slices.Sort|":               "func Sort[S ~[]E, E cmp.Ordered](x S)\n\nSort sorts",
		"url.Parse|":                 "func Parse(rawURL string) (*URL, error)",
		"n|n.Linear":                 "package nn // import \"github.com/gotpu/gotpu/tensorrt/nn\"\n\nPackage nn builds",
		"time.Second|":               "const time.Second time.Duration = 1000000000",
		"cap|":                       "func cap(v Type) int",
		"%ex|port out":               "%export DIR\n\nwrite the session",
	} {
		if got := n.Help(strings.Replace(text, "|", "", 1), strings.Index(text, "|")); !strings.HasPrefix(got, want) {
			t.Errorf("%q gives %q, want it to start with %q", text, got, want)
		}
	}
	if got := n.Help("missing + 1", 3); got != "" {
		t.Errorf("an unknown name gives %q", got)
	}
	n.wantError("?tensor.Zeroes", "nothing is called tensor.Zeroes; did you mean Zeros?")
}
