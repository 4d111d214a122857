package pt2

// These are the records of torch/_export/serde/schema.py, with only the fields that are read.

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/gotpu/gotpu/internal/ir"
)

// schemaMajor changes when PyTorch's format does, other than by adding to it.
const schemaMajor = 8

type programRecord struct {
	GraphModule struct {
		Graph     graphRecord `json:"graph"`
		Signature struct {
			Inputs  []union `json:"input_specs"`
			Outputs []union `json:"output_specs"`
		} `json:"signature"`
		Calls []struct {
			Signature *callRecord `json:"signature"`
		} `json:"module_call_graph"`
		NamedTuples map[string]struct {
			Fields []string `json:"field_names"`
		} `json:"treespec_namedtuple_fields"`
	} `json:"graph_module"`
	Ranges map[string]struct {
		Min *int `json:"min_val"`
		Max *int `json:"max_val"`
	} `json:"range_constraints"`
	Version struct{ Major, Minor int } `json:"schema_version"`
	Torch   string                     `json:"torch_version"`
	Guards  []string                   `json:"guards_code"`
}

type callRecord struct {
	In    string   `json:"in_spec"`
	Out   string   `json:"out_spec"`
	Names []string `json:"forward_arg_names"`
}

// A graphRecord's many parts are decoded one at a time, or not at all.
type graphRecord struct {
	Inputs  []union                    `json:"inputs"`
	Outputs []union                    `json:"outputs"`
	Nodes   []json.RawMessage          `json:"nodes"`
	Tensors map[string]json.RawMessage `json:"tensor_values"`
	Ints    map[string]json.RawMessage `json:"sym_int_values"`
}

type nodeRecord struct {
	Target string `json:"target"`
	Inputs []struct {
		Name string `json:"name"`
		Arg  union  `json:"arg"`
		Kind int    `json:"kind"`
	} `json:"inputs"`
	Outputs  []union `json:"outputs"`
	Metadata struct {
		Trace    string `json:"stack_trace"`
		Modules  string `json:"nn_module_stack"`
		Function string `json:"torch_fn"`
	} `json:"metadata"`
}

const keywordArgument = 2

type tensorRecord struct {
	DType        int                   `json:"dtype"`
	Sizes        []union               `json:"sizes"`
	Strides      []union               `json:"strides"`
	Offset       union                 `json:"storage_offset"`
	RequiresGrad bool                  `json:"requires_grad"`
	Device       struct{ Type string } `json:"device"`
	Layout       int                   `json:"layout"`
}

const stridedLayout = 7

type payloadRecord struct {
	Path    string        `json:"path_name"`
	Pickled bool          `json:"use_pickle"`
	Tensor  *tensorRecord `json:"tensor_meta"`
}

// A union is an object with one key, which says what its body is.
type union struct {
	kind string
	body json.RawMessage
}

func (u *union) UnmarshalJSON(text []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil || len(fields) != 1 {
		return fmt.Errorf("%.40q should be an object with one key", text)
	}
	for u.kind, u.body = range fields {
	}
	return nil
}

// A refusal unwinds the reader, whose entry points turn it into an error.
type refusal struct{ error }

func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

func must[T any](x T, err error) T {
	if err != nil {
		panic(refusal{err})
	}
	return x
}

// catch is deferred.
func catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case refusal:
		*err = r.error
	default:
		panic(r)
	}
}

// within says where in the file a refusal comes from.
func within(where string, f func()) {
	if err := func() (err error) { defer catch(&err); f(); return nil }(); err != nil {
		refuse("%s: %w", where, err)
	}
}

func decode[T any](text []byte) (x T) {
	err := json.Unmarshal(text, &x)
	if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
		refuse("%s cannot be a JSON %.40s", strings.TrimSpace(printable(wrong.Field)+" value"), wrong.Value)
	}
	return must(x, err)
}

const (
	maxJSONItems = 8 << 20
	maxJSONDepth = 128
)

// decodeBounded first counts, since a byte of JSON can cost a hundred of memory.
func decodeBounded[T any](text []byte) T {
	items, depth := 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
			if depth > maxJSONDepth {
				refuse("it is nested past the limit of %d", maxJSONDepth)
			}
		case '}', ']':
			depth--
		case ',':
			items++
			if items > maxJSONItems {
				refuse("it has more than the limit of %d items", maxJSONItems)
			}
		}
	}
	return decode[T](text)
}

// printable makes a file's text fit for a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf("%.300s", text))
}

// A Size is that of one dimension.
type Size struct {
	// Expr is nil if the size is frozen.
	Expr *Expr
	// Example is the size at export, or 0 for one that depends on values.
	Example int
}

func sizeOf(u union) Size {
	if u.kind == "as_int" {
		return Size{Example: decode[int](u.body)}
	}
	record := decode[struct {
		Text string `json:"expr_str"`
		Hint struct {
			Size int `json:"as_int"`
		}
	}](u.body)
	e := must(ParseExpr(record.Text))
	if n, frozen := e.Int(nil); frozen {
		return Size{Example: n}
	}
	return Size{e, record.Hint.Size}
}

func sizesOf(all []union) []Size {
	if len(all) > ir.MaxRank {
		refuse("%d dimensions are more than the limit of %d", len(all), ir.MaxRank)
	}
	sizes := make([]Size, len(all))
	for d, u := range all {
		sizes[d] = sizeOf(u)
	}
	return sizes
}

// Value returns the size when the symbols have these values.
func (s Size) Value(symbols map[string]int) (n int, ok bool) {
	if s.Expr == nil {
		return s.Example, true
	}
	return s.Expr.Int(symbols)
}
