package deferfuse

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A key has three parts, so that a miss can say which of them changed: the graph's structure, its
// dimensions, and the target and chip. The ID of a key names an entry in the cache's folders, so
// the bytes that are hashed here are a stored format.

// A digestMemo remembers the digests of short texts. Strict mode makes a key for every op, and
// looking one up takes a fraction of the time of hashing.
type digestMemo struct{ known map[string]cache.Digest }

func (m *digestMemo) of(text []byte) cache.Digest {
	const longest, most = 256, 4096
	if len(text) > longest {
		return sha256.Sum256(text)
	}
	sum, ok := m.known[string(text)]
	if !ok {
		if m.known == nil || len(m.known) == most {
			m.known = map[string]cache.Digest{}
		}
		sum = sha256.Sum256(text)
		m.known[string(text)] = sum
	}
	return sum
}

// key hashes everything that the executable depends on. Scalars and the starts of slices are not
// in the graph, so they cause no compile. What a Scalar promises is, and counts among the dimensions.
func (d *Device) key(g *ir.Graph, o backend.Options) cache.Key {
	e := d.engine
	b := e.scratch[:0]
	list := func(numbers []int) {
		b = binary.AppendUvarint(b, uint64(len(numbers)))
		for _, n := range numbers {
			b = binary.AppendUvarint(b, uint64(n))
		}
	}
	digest := func() cache.Digest {
		sum := e.digests.of(b)
		e.scratch, b = b, b[:0]
		return sum
	}
	var key cache.Key
	list(g.Outputs)
	list(g.Donated)
	for _, n := range g.Nodes {
		b = binary.AppendUvarint(append(b, byte(n.Prim), byte(n.Type.DType), byte(n.Type.Space)<<6|byte(len(n.Type.Dims))), uint64(n.Lit))
		list(n.Args)
		if n.Prim != ir.Scalar {
			list(n.Attr)
		}
	}
	sharded := false
	for i := range g.Nodes {
		if s := g.Nodes[i].Sharding; s != nil {
			b = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(b, uint64(i)), s.Mesh.ID), uint64(s.Yields))
			for _, p := range s.Of {
				b = binary.AppendVarint(b, int64(p))
			}
			if s.IsStriped() {
				list(s.Stripes)
			}
			sharded = true
		}
	}
	key.Structure = digest()
	for _, n := range g.Nodes {
		list(n.Type.Dims)
		if n.Prim == ir.Scalar {
			list(n.Attr)
		}
	}
	key.Dims = digest()
	target := d.target(o)
	if on := d.backend(); on != e.emulator && d.compiler() == nil {
		// It shares the emulator's entries in folders, and loads programs of its own from them.
		key.Variant = byte(1 + slices.Index(e.loaders, on.Name()))
		if sharded && e.can.ShapesOnly { // for which it compiles only one device's share
			target = on.Name()
		}
	}
	b = append(append(append(b, target...), ' '), e.chip.Name...)
	key.Options = digest()
	return key
}

// options returns those for a launch, if the device's backend has a compiler to give them to.
func (d *Device) options(g *ir.Graph, reason string) backend.Options {
	if d.engine.can.Compiler == nil || d.ledger == nil {
		return backend.Options{}
	}
	isForeign := g.Nodes[len(g.Nodes)-1].Prim == ir.Foreign
	return backend.Options{Eager: reason != event.ReasonCompiled && !isForeign, Flags: d.engine.host.CompilerFlags()}
}

// target names what executables are compiled for. A backend without a compiler takes the
// emulator's, so a dry run fills the folders for a real one.
func (d *Device) target(o backend.Options) string {
	if c := d.compiler(); c != nil {
		return c.Target(o)
	}
	return d.engine.emulator.Name()
}
