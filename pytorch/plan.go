package pytorch

import (
	"encoding/json"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

// A plan is what the calls of one signature have in common: all but their addresses and the numbers that may vary.
type plan struct {
	Number int64 `json:"number"`
	// Op is an ATen overload, as "add.Tensor", or one of the server's functions.
	Op   string     `json:"op"`
	Args []argument `json:"args"`
	// Seeded is set if each call says where its random numbers start.
	Seeded bool `json:"seeded"`
	// Pointwise is set if the results' strides follow all the operands'.
	Pointwise bool `json:"pointwise"`
	// Strides, if not nil, are those that the result must have. They leave no gaps.
	Strides []int `json:"strides"`
	// Orders, if not nil, has the order of each result's dimensions, outermost first.
	Orders [][]int `json:"orders"`
	// DefaultFloat is torch.get_default_dtype().
	DefaultFloat dtype `json:"default_float"`
	// Gradients, if not nil, makes the results the gradients of the arguments at these places in
	// the schema. The keyword "cotangent" is then the gradient of the op's first result.
	Gradients []int `json:"gradients"`

	// function is nil for an op of the table.
	function func(args []any) []*dispatch.Handle
	// results is what the latest call that was waited for gave.
	results []*result
	// inDefaultFloat is set if the op would give Float32 where PyTorch gives DefaultFloat.
	inDefaultFloat bool
}

const opUpload = "upload"

// upload gives its one operand, which was on the host, as a tensor on the device.
func upload(args []any) []*dispatch.Handle {
	return []*dispatch.Handle{args[0].(*dispatch.Handle).Share(opUpload)}
}

// An argument has one of the fields after Name, or none if it is None.
type argument struct {
	// Name is set for a keyword.
	Name string `json:"name"`
	// Written is set for a tensor that the op changes.
	Written bool `json:"written"`

	// Tensor takes its address from a word of the call, and Host its elements from the call's last bytes.
	Tensor *tensorType `json:"tensor"`
	Host   *tensorType `json:"host"`
	// Varies is "int", "float" or "bool", for a number that is a word of the call.
	Varies string `json:"varies"`

	List    []argument `json:"list"`
	Int     *int       `json:"int"`
	Bool    *bool      `json:"bool"`
	Text    *string    `json:"text"`
	DType   dtype      `json:"dtype"`
	Float   *float     `json:"float"`
	Complex *[2]float  `json:"complex"`
}

// A float is text in JSON, which has no infinities.
type float float64

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *float) UnmarshalText(text []byte) error {
	x, err := strconv.ParseFloat(string(text), 64)
	*f = float(x)
	return err
}

// constant returns an argument that is the same in every call.
func (a *argument) constant() any {
	switch {
	case a.Int != nil:
		return *a.Int
	case a.Bool != nil:
		return *a.Bool
	case a.Text != nil:
		return *a.Text
	case a.DType != 0:
		return ir.DType(a.DType)
	case a.Float != nil:
		return float64(*a.Float)
	case a.Complex != nil:
		return complex(a.Complex[0], a.Complex[1])
	}
	return nil
}

// tensors returns the types of the plan's operands, in order.
func (p *plan) tensors() (all []tensorType) {
	var visit func(args []argument)
	visit = func(args []argument) {
		for _, a := range args {
			switch {
			case a.Tensor != nil:
				all = append(all, *a.Tensor)
			case a.Host != nil:
				all = append(all, *a.Host)
			default:
				visit(a.List)
			}
		}
	}
	visit(p.Args)
	return all
}

// keyword returns nil if the plan has no such keyword, or if that is None.
func (p *plan) keyword(name string) any {
	for _, a := range p.Args {
		if a.Name == name {
			return a.constant()
		}
	}
	return nil
}

// A result is a new tensor, which is all of its storage.
type result struct {
	tensorType
	// Storage is its number, or 0 if the tensor is empty.
	Storage int64 `json:"storage"`
	Bytes   int64 `json:"bytes"`
	order   []int
}

func init() {
	handle("plan", func(s *Server, text json.RawMessage) any {
		p := new(plan)
		must(json.Unmarshal(text, p))
		p.function = s.functions[p.Op]
		s.plans[p.Number] = p
		return nil
	})
	handle("forget_plans", func(s *Server, _ struct{}) any {
		clear(s.plans)
		return nil
	})
}
