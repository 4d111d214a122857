package dist

// This file spreads the embedding tables of a recommendation model, as TorchRec does. A table never moves. The batch's
// indices go to the devices that hold its rows, and the vectors come back to the devices that hold the batch.

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// TableSharding says what each device holds of embedding tables.
type TableSharding string

const (
	// ByTable gives each table whole to one device, and balances their bytes. It suits many small tables.
	ByTable TableSharding = "table"
	// ByRow gives each device some rows of each table. It suits tables that are too large for one device.
	ByRow TableSharding = "row"
	// ByColumn gives each device some columns of each table. It suits wide tables.
	ByColumn TableSharding = "column"
)

// A Table is an embedding layer that [Mesh.ShardTables] has spread. It takes the layer's place in a model, and
// adds nothing to its names. Its results are sharded by batch, as the rest of a data-parallel model wants them.
type Table struct {
	// Layer is an [*nn.Embedding] or an [*nn.EmbeddingBag].
	Layer nn.Module `nn:""`

	mesh *Mesh
	axis int
	// rank is the one that holds the whole table, or -1.
	rank int
}

// ShardTables spreads embedding layers along an axis, in place, and makes their gradients sparse. Each is an
// [*nn.Embedding] or an [*nn.EmbeddingBag]. Build one that is too large for a device on "cpu", with [tensor.OnDevice].
func (m *Mesh) ShardTables(axis string, how TableSharding, layers ...nn.Module) []*Table {
	const op = "ShardTables"
	a := m.axis(op, axis)
	if how != ByTable && how != ByRow && how != ByColumn {
		dispatch.Fail(op, "the sharding must be ByTable, ByRow or ByColumn, not %q", how)
	}
	tables := make([]*Table, len(layers))
	for i, layer := range layers {
		tables[i] = &Table{Layer: layer, mesh: m, axis: a, rank: -1}
		if weight, _ := tables[i].fields(op); MeshOf(weight) != nil {
			dispatch.Fail(op, "layer %d is already on %v; shard the tables before the rest of the model", i, MeshOf(weight))
		}
	}
	if how == ByTable {
		m.assignRanks(op, a, tables)
	}
	for _, t := range tables {
		weight, sparse := t.fields(op)
		*sparse = true
		switch how {
		case ByTable:
			nn.To(t.Layer, m.Device(t.rank))
		case ByRow:
			sharding.Place(op, handle(weight), m.inner.Replicate().With(a, 0, false))
		case ByColumn:
			sharding.Place(op, handle(weight), m.inner.Replicate().With(a, 1, false))
		}
	}
	return tables
}

// assignRanks takes the tables from the largest down, and gives each to the device along the axis that has least so far.
func (m *Mesh) assignRanks(op string, axis int, tables []*Table) {
	bytesOf := func(t *Table) int {
		weight, _ := t.fields(op)
		return weight.Size(0) * weight.Size(1) * handle(weight).Type(op).DType.Size()
	}
	stride := 1
	for _, later := range m.inner.Axes[axis+1:] {
		stride *= later.Size
	}
	loads := make([]int, m.inner.Axes[axis].Size)
	largestFirst := func(a, b *Table) int { return cmp.Compare(bytesOf(b), bytesOf(a)) }
	for _, t := range slices.SortedStableFunc(slices.Values(tables), largestFirst) {
		least := slices.Index(loads, slices.Min(loads))
		loads[least] += bytesOf(t)
		t.rank = least * stride
	}
}

func (t *Table) fields(op string) (weight *tensor.Tensor, sparse *bool) {
	if layer, ok := t.Layer.(*nn.Embedding); ok && layer != nil {
		weight, sparse = layer.Weight, &layer.Sparse
	}
	if layer, ok := t.Layer.(*nn.EmbeddingBag); ok && layer != nil {
		weight, sparse = layer.Weight, &layer.Sparse
	}
	if weight == nil || len(weight.Shape()) != 2 {
		dispatch.Fail(op, "a table is an *nn.Embedding or an *nn.EmbeddingBag whose Weight is a matrix, and this %T is not", t.Layer)
	}
	return weight, sparse
}

// Forward is the layer's. The indices may be on any device, or sharded by batch.
func (t *Table) Forward(indices *tensor.Tensor) *tensor.Tensor {
	nn.GuardFields(t)
	t.fields("Table")
	lookUp := func(indices *tensor.Tensor) *tensor.Tensor { return nn.Run(t.Layer, indices, t.Layer.Forward) }
	return tensor.Pipe(indices, t.toTable, lookUp, t.toBatch)
}

// ForwardBags is that of an [*nn.EmbeddingBag]. Its bags are those of the whole batch.
func (t *Table) ForwardBags(bags nn.Bags) *tensor.Tensor {
	nn.GuardFields(t)
	layer, isBag := t.Layer.(*nn.EmbeddingBag)
	if !isBag || layer == nil {
		dispatch.Fail("ForwardBags", "it needs an *nn.EmbeddingBag, and the table is a %T", t.Layer)
	}
	pool := func(*tensor.Tensor) *tensor.Tensor {
		return layer.ForwardBags(nn.Bags{Indices: t.toTable(bags.Indices), Offsets: t.toTable(bags.Offsets), Weights: t.toTable(bags.Weights)})
	}
	return tensor.Pipe(nil, pool, t.toBatch)
}

// toTable gives all of x, which may be nil, to each device that holds a part of the table.
func (t *Table) toTable(x *tensor.Tensor) *tensor.Tensor {
	switch {
	case x == nil:
		return nil
	case t.rank >= 0:
		return Full(x).To(t.mesh.Device(t.rank))
	}
	return t.withPlacement(x, Replicate())
}

func (t *Table) toBatch(vectors *tensor.Tensor) *tensor.Tensor {
	return t.withPlacement(vectors, Shard(0))
}

// withPlacement changes x's along the table's axis, and keeps those along the mesh's other axes.
func (t *Table) withPlacement(x *tensor.Tensor, p Placement) *tensor.Tensor {
	placements := make([]Placement, len(t.mesh.checked("Table").Axes))
	if on := MeshOf(x); on != nil && on.inner.ID == t.mesh.inner.ID {
		copy(placements, Placements(x))
	}
	placements[t.axis] = p
	return t.mesh.Distribute(x, placements...)
}
