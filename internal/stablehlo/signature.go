package stablehlo

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// MaxModule bounds the text of a module from elsewhere, which is hashed at every call.
const MaxModule = 16 << 20

var (
	mainFunction = regexp.MustCompile(`func\.func\s+(?:public\s+)?@main\s*\(`)
	// ignored matches strings and comments, which may hold anything.
	ignored    = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|//[^\n]*`)
	tensorType = regexp.MustCompile(`^tensor<((?:\d+x)*)(\w+)>`)
)

// Signature reads the types that a module's function main takes and gives.
func Signature(module string) (in, out []ir.Type, err error) {
	if len(module) > MaxModule {
		return nil, nil, errors.New("the module is past the limit of 16 MiB; pass its weights as arguments")
	}
	if strings.HasPrefix(module, "ML\xefR") {
		return nil, nil, errors.New("the module is MLIR bytecode; give its text, as JAX's Exported.mlir_module() does")
	}
	text := ignored.ReplaceAllString(module, `""`)
	start := mainFunction.FindStringIndex(text)
	if start == nil {
		return nil, nil, errors.New("the text is not a StableHLO module with a function main")
	}
	arguments, rest := items(text[start[1]:])
	rest, returns := strings.CutPrefix(strings.TrimSpace(rest), "->")
	results := []string{strings.TrimSpace(rest)}
	if several, ok := strings.CutPrefix(results[0], "("); ok {
		results, _ = items(several)
	}
	if !returns || len(results) == 0 {
		return nil, nil, errors.New("the module's function main has no results")
	}
	for i, argument := range arguments {
		_, arguments[i], _ = strings.Cut(argument, ":")
	}
	in, inErr := types("argument", arguments)
	out, outErr := types("result", results)
	return in, out, cmp.Or(inErr, outErr)
}

// items splits a list at its commas, up to the bracket that closes it.
func items(text string) (list []string, rest string) {
	depth, start := 0, 0
	for i, c := range []byte(text) {
		switch {
		case strings.IndexByte("([{<", c) >= 0:
			depth++
		case depth > 0 && strings.IndexByte(")]}>", c) >= 0:
			depth--
		case depth == 0 && (c == ',' || c == ')'):
			if item := strings.TrimSpace(text[start:i]); item != "" {
				list = append(list, item)
			}
			start = i + 1
			if c == ')' {
				return list, text[start:]
			}
		}
	}
	return list, ""
}

func types(what string, texts []string) ([]ir.Type, error) {
	all := make([]ir.Type, len(texts))
	for i, text := range texts {
		t, text := &all[i], strings.TrimSpace(text)
		if match := tensorType.FindStringSubmatch(text); match != nil {
			for d := ir.Bool; !d.IsComplex(); d++ {
				if match[2] == cmp.Or(elementTypes[d], d.String()) {
					t.DType = d
				}
			}
			for size := range strings.FieldsFuncSeq(match[1], func(r rune) bool { return r == 'x' }) {
				n, _ := strconv.Atoi(size) // one that overflows is past the limit
				t.Dims = append(t.Dims, n)
			}
		}
		if t.Check() != nil {
			written, _, _ := strings.Cut(text, " ")
			return nil, fmt.Errorf("the module's %s %d is %.60q, which is not a tensor of a fixed shape and of one of gotpu's real dtypes", what, i, written)
		}
	}
	return all, nil
}
