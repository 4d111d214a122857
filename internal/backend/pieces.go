package backend

import (
	"cmp"
	"iter"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// Pieces is the Buffer of a value that is on a mesh.
type Pieces struct {
	ir.Type
	Sharding *ir.Sharding
	Of       []Buffer
	// At gives the coordinates of a device that has each.
	At [][]int
}

// Distinct returns Pieces that have no replicas, as an emulator keeps them.
func Distinct(t ir.Type, s *ir.Sharding, of []Buffer) *Pieces {
	p := &Pieces{Type: t, Sharding: s, Of: of}
	for piece := range s.Pieces() {
		p.At = append(p.At, s.Holder(piece))
	}
	return p
}

// Layout is MultiDevice's, for any backend.
func Layout(b Backend, t ir.Type, s *ir.Sharding) (*Pieces, []Backend) {
	if multi := b.Capabilities().MultiDevice; multi != nil {
		return multi.Layout(t, s)
	}
	p := Distinct(t, s, nil)
	return p, slices.Repeat([]Backend{b}, len(p.At))
}

// Free implements Buffer.
func (p *Pieces) Free() {
	for _, b := range p.Of {
		b.Free()
	}
}

// Each returns the buffers in one.
func Each(b Buffer) []Buffer {
	if p, ok := b.(*Pieces); ok {
		return p.Of
	}
	return []Buffer{b}
}

// Find returns the piece that the device at some coordinates has, or nil if it is not in this process.
func (p *Pieces) Find(at []int) Buffer {
	i := slices.IndexFunc(p.At, func(own []int) bool { return slices.Equal(own, at) })
	if i < 0 {
		i = slices.IndexFunc(p.At, func(own []int) bool { return p.Sharding.PieceAt(own) == p.Sharding.PieceAt(at) })
	}
	if i < 0 {
		return nil
	}
	return p.Of[i]
}

// needed returns the places in Of of one of each piece.
func (p *Pieces) needed() (places []int) {
	seen := map[int]bool{}
	for i, at := range p.At {
		if piece := p.Sharding.PieceAt(at); !seen[piece] {
			seen[piece] = true
			places = append(places, i)
		}
	}
	return places
}

// Complete reports whether this process has every piece.
func (p *Pieces) Complete() bool { return len(p.needed()) == p.Sharding.Pieces() }

// Holders yields each piece that has an element of the whole, or a term of it, with the element's position there.
func (p *Pieces) Holders(position int) iter.Seq2[Buffer, int] {
	return func(yield func(Buffer, int) bool) {
		for _, i := range p.needed() {
			dims, start, shard := p.box(i)
			own, inside := 0, true
			for d, stride := range ir.Strides(dims) {
				index := position/stride%dims[d] - start[d]
				inside = inside && index >= 0 && index < shard.Dims[d]
				own = own*shard.Dims[d] + index
			}
			if inside && !yield(p.Of[i], own) {
				return
			}
		}
	}
}

// box returns a shape of the whole in which a piece is one box, where that starts, and its type.
func (p *Pieces) box(i int) (dims, start []int, shard ir.Type) {
	dims, plain := ir.Digits(p.Dims, p.Sharding)
	start, shard = plain[0].Shard(ir.Type{DType: p.DType, Dims: dims}, p.At[i])
	return dims, start, shard
}

// rows calls f with each run of a piece's bytes, and their place among the whole's.
func (p *Pieces) rows(i int, f func(own, whole, size int)) {
	dims, start, shard := p.box(i)
	outer, strides, size := len(shard.Dims), ir.Strides(dims), p.DType.Size()
	for outer > 0 && shard.Dims[outer-1] == dims[outer-1] {
		outer--
	}
	outer = max(outer-1, 0)
	run := ir.Count(shard.Dims[outer:])
	for own := 0; own < ir.Count(shard.Dims); own += run {
		whole, rest := 0, own/run
		for d := range slices.Backward(shard.Dims) {
			whole += start[d] * strides[d]
			if d < outer {
				whole, rest = whole+rest%shard.Dims[d]*strides[d], rest/shard.Dims[d]
			}
		}
		f(own*size, whole*size, run*size)
	}
}

// place puts a piece's bytes among the whole's, or adds them to those of earlier terms.
func (p *Pieces) place(whole []byte, i int, piece []byte) {
	first := p.Sharding.FirstTerm(p.At[i])
	p.rows(i, func(own, at, size int) {
		switch dst, src := whole[at:at+size], piece[own:own+size]; {
		case first:
			copy(dst, src)
		case p.DType.IsFloat():
			addTo[float64](dst, src, p.DType)
		default:
			addTo[int64](dst, src, p.DType)
		}
	})
}

func addTo[T int64 | float64](dst, src []byte, d ir.DType) {
	sum, term := make([]T, len(dst)/d.Size()), make([]T, len(dst)/d.Size())
	ir.Decode(sum, d, dst, 0, 1)
	ir.Decode(term, d, src, 0, 1)
	for i, x := range term {
		sum[i] += x
	}
	ir.Encode(dst, d, 0, 1, sum)
}

// Bytes puts Complete pieces together, given the bytes of each. It returns nil if one has none.
func (p *Pieces) Bytes(of func(Buffer) []byte) []byte {
	whole := p.NewBytes()
	for _, i := range p.needed() {
		piece := of(p.Of[i])
		if _, shard := p.Sharding.Shard(p.Type, p.At[i]); int64(len(piece)) < shard.Bytes() {
			return nil
		}
		p.place(whole, i, piece)
	}
	return whole
}

// Read is a Backend's, and puts Complete pieces together on the host, which takes no HBM.
func Read(b Backend, from Buffer, copied int64, use func([]byte)) Future {
	p, ok := from.(*Pieces)
	if !ok {
		return b.Read(from, copied, use)
	}
	var whole []byte
	var waits []Future
	needed, placed := p.needed(), 0
	for _, i := range needed { // the backend calls these in turn
		waits = append(waits, b.Read(p.Of[i], copied+p.Type.Bytes(), func(piece []byte) {
			if whole == nil {
				whole = p.NewBytes()
			}
			p.place(whole, i, piece)
			if placed == len(needed)-1 {
				use(whole)
			}
			placed++
		}))
	}
	return func() (err error) {
		for _, wait := range waits {
			err = cmp.Or(err, wait())
		}
		return err
	}
}

// Write is a Backend's, for a value that may have a sharding. Each device is sent only its piece.
func Write(b Backend, t ir.Type, s *ir.Sharding, fill func([]byte)) (Buffer, error) {
	if s == nil {
		return b.Write(t, fill)
	}
	p, owners := Layout(b, t, s)
	whole := t.NewBytes()
	fill(whole)
	for i, owner := range owners {
		_, shard := s.Shard(t, p.At[i])
		piece, err := owner.Write(shard, func(dst []byte) {
			clear(dst)
			if p.Sharding.FirstTerm(p.At[i]) {
				p.rows(i, func(own, at, size int) { copy(dst[own:own+size], whole[at:]) })
			}
		})
		if err != nil {
			p.Free()
			return nil, err
		}
		p.Of = append(p.Of, piece)
	}
	return p, nil
}
