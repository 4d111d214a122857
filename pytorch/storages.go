package pytorch

// A tensor's address in Python is its storage's number, shifted left by addressBits, plus its offset in
// bytes. So one word says where a tensor is, and one plan serves every slice of a shape. An empty tensor's
// address is 0. Python numbers the results of the calls that it does not wait for, and the server the others.

import (
	"encoding/json"
	"fmt"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

const (
	addressBits     = 40
	maxStorageBytes = 1 << addressBits
	// firstOwnNumber is the least that the server gives out.
	firstOwnNumber = 1 << 22
)

// A slot has a storage, or the error of the call that should have made it.
type slot struct {
	storage *strided.Storage
	failure error
	// former is the type of a storage that has been resized to 0, which it has again if it gets its memory back.
	former ir.Type
	// paddedBytes is what the storage takes in HBM, once it has been computed.
	paddedBytes int64
}

type storages struct {
	slots map[int64]slot
	// paddedBytes is the sum over the slots.
	paddedBytes int64
	// chip is the one that was modelled at the latest reply.
	chip hbm.Chip
	// unused has those of the server's numbers that have been freed, and numbered counts all that it has given out.
	unused   []int64
	numbered int64
}

// put replaces what has a number.
func (all *storages) put(number int64, s slot) {
	all.release(number)
	if all.slots == nil {
		all.slots = map[int64]slot{}
	}
	if s.storage != nil {
		s.paddedBytes = all.padded(s.storage.Layout().Type)
	}
	all.slots[number] = s
	all.paddedBytes += s.paddedBytes
}

func (all *storages) padded(t ir.Type) int64 {
	if t.DType.IsComplex() {
		return 2 * all.chip.Size(ir.Type{DType: t.DType.Part(), Dims: t.Dims})
	}
	return all.chip.Size(t)
}

// add gives a storage one of the server's numbers.
func (all *storages) add(s *strided.Storage) (number int64) {
	if last := len(all.unused) - 1; last >= 0 {
		number, all.unused = all.unused[last], all.unused[:last]
	} else {
		number = firstOwnNumber + all.numbered
		all.numbered++
	}
	all.put(number, slot{storage: s})
	return number
}

// release frees a storage, and keeps its number from being given out.
func (all *storages) release(number int64) {
	s := all.slots[number]
	if s.storage != nil {
		s.storage.Free()
	}
	all.paddedBytes -= s.paddedBytes
	delete(all.slots, number)
}

func (all *storages) free(number int64) {
	all.release(number)
	if number >= firstOwnNumber {
		all.unused = append(all.unused, number)
	}
}

// discard frees results that Python will not be told of.
func (all *storages) discard(results []*result) {
	for _, r := range results {
		if r != nil && r.Storage != 0 {
			all.free(r.Storage)
		}
	}
}

// at returns the storage that an address lies in.
func (all *storages) at(address int64) *strided.Storage {
	s := all.slots[address>>addressBits]
	switch {
	case s.failure != nil:
		must(s.failure)
	case s.storage == nil:
		dispatch.Fail("", "the tensor has no memory on the device, as happens once its storage is resized to 0")
	}
	return s.storage
}

// view returns a new handle to a tensor of Python's.
func (all *storages) view(t tensorType, address int64) *dispatch.Handle {
	l := t.at(address)
	if ir.Count(l.Dims) == 0 {
		return dispatch.Call("empty", "empty.memory_format", l.Dims, dispatch.Keywords{"dtype": l.DType})[0]
	}
	return all.at(address).View(l)
}

// checkAddressable fails for a tensor whose offsets would reach the next storage's addresses.
func checkAddressable(t ir.Type) {
	if t.Bytes() >= maxStorageBytes {
		dispatch.Fail("", "out of HBM: %v needs %s, and a tensor of PyTorch's must be under %s", t, units.Bytes(t.Bytes()), units.Bytes(maxStorageBytes))
	}
}

// A tensorType is all that Python says of a tensor but its address.
type tensorType struct {
	DType   dtype `json:"dtype"`
	Dims    []int `json:"dims"`
	Strides []int `json:"strides"`
}

func typeOf(l strided.Layout) tensorType {
	return tensorType{DType: dtype(l.DType), Dims: append([]int{}, l.Dims...), Strides: l.Strides}
}

func (t tensorType) irType() ir.Type { return ir.Type{DType: ir.DType(t.DType), Dims: t.Dims} }

// at returns the layout of a tensor of this type within its storage.
func (t tensorType) at(address int64) strided.Layout {
	offset := int(address & (maxStorageBytes - 1))
	return strided.Layout{Type: t.irType(), First: offset / ir.DType(t.DType).Size(), Strides: t.Strides}
}

// A tensor is one of Python's, as a request names it.
type tensor struct {
	tensorType
	Address int64 `json:"address"`
}

// A dtype has PyTorch's name in JSON.
type dtype ir.DType

var dtypeNames = map[ir.DType]string{
	ir.Bool: "bool", ir.Uint8: "uint8", ir.Int8: "int8", ir.Int16: "int16", ir.Int32: "int32", ir.Int64: "int64",
	ir.Float16: "float16", ir.BFloat16: "bfloat16", ir.Float32: "float32", ir.Float64: "float64",
	ir.Float8E4M3FN: "float8_e4m3fn", ir.Float8E5M2: "float8_e5m2", ir.Complex64: "complex64", ir.Complex128: "complex128",
}

// MarshalJSON implements json.Marshaler.
func (d dtype) MarshalJSON() ([]byte, error) { return json.Marshal(dtypeNames[ir.DType(d)]) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *dtype) UnmarshalText(text []byte) error {
	for known, name := range dtypeNames {
		if name == string(text) {
			*d = dtype(known)
			return nil
		}
	}
	return fmt.Errorf("the tpu device has no dtype torch.%s", text)
}
