package pt2

import (
	"regexp"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/widen"
)

// These maps have the codes of the schema's ScalarType.
var (
	dtypes = map[int]ir.DType{
		1: ir.Uint8, 2: ir.Int8, 3: ir.Int16, 4: ir.Int32, 5: ir.Int64, 6: ir.Float16, 7: ir.Float32, 8: ir.Float64,
		10: ir.Complex64, 11: ir.Complex128, 12: ir.Bool, 13: ir.BFloat16, 29: ir.Float8E4M3FN, 30: ir.Float8E5M2,
	}
	widenedDTypes = map[int]*widen.DType{28: widen.Uint16, 33: widen.E8M0, 34: widen.Uint32, 35: widen.Uint64}
	refusedDTypes = map[int]string{9: "complex32", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz"}
)

// An Element is one of PyTorch's dtypes, as gotpu holds it.
type Element struct {
	DType ir.DType
	// Widened is the dtype in PyTorch, if gotpu lacks that one.
	Widened *widen.DType
}

func elementOf(code int) Element {
	if widened := widenedDTypes[code]; widened != nil {
		return Element{DType: widened.Into, Widened: widened}
	}
	d, known := dtypes[code]
	if name := refusedDTypes[code]; name != "" {
		refuse("there is no dtype for torch.%s", name)
	} else if !known {
		refuse("the dtype %d is unknown", code)
	}
	return Element{DType: d}
}

func dtypeOf(code int) ir.DType { return elementOf(code).DType }

// Size is the number of bytes in one element in PyTorch, and so in a file.
func (e Element) Size() int {
	if e.Widened != nil {
		return e.Widened.Size
	}
	return e.DType.Size()
}

func (e Element) String() string {
	if e.Widened != nil {
		return e.Widened.Name
	}
	return e.DType.String()
}

// A Widening has the dtypes of a node's first tensor operand and first tensor result, of which
// at least one is widened. One that the node lacks is zero.
type Widening struct{ From, To Element }

// hasWidenedDType finds the codes of widenedDTypes in a tensor's record, which spares decoding every one.
var hasWidenedDType = regexp.MustCompile(`"dtype"\s*:\s*(28|33|34|35)\b`)

// widening returns nil for a node that has no widened dtype in either place.
func (r *graphReader) widening(n *Node) *Widening {
	var operands, results []Ref
	eachRef(n.Args, func(ref Ref) { operands = append(operands, ref) })
	for _, result := range n.Results {
		results = append(results, result.Ref)
	}
	from, to := r.firstTensor(operands), r.firstTensor(results)
	if !hasWidenedDType.Match(from) && !hasWidenedDType.Match(to) {
		return nil
	}
	element := func(record []byte) Element {
		if record == nil {
			return Element{}
		}
		return elementOf(decode[tensorRecord](record).DType)
	}
	return &Widening{From: element(from), To: element(to)}
}

// firstTensor returns the record of the first of some values that is a tensor, or nil.
func (r *graphReader) firstTensor(refs []Ref) []byte {
	for _, ref := range refs {
		if ref != Nowhere && r.record.Tensors[r.names[ref]] != nil {
			return r.record.Tensors[r.names[ref]]
		}
	}
	return nil
}
