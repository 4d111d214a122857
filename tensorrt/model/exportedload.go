package model

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
	"github.com/gotpu/gotpu/tensorrt/model/internal/replay"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func init() { dispatch.CountReferences(reflect.TypeFor[Program]()) }

// LoadExported reads a .pt2 file from PyTorch's torch.export.save, decomposed or not, and
// puts its weights on the TPU. It needs no Python, and unpickles nothing. If the graph has
// ops that are not supported, the error lists them all.
//
// A model exported on the meta device has no values, and loads only on the dry backend.
// docs/exported.md has a recipe for exporting, and the limits on a file.
func LoadExported(path string) (*Program, error) {
	// Opening a named pipe would wait for its writer.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file, as torch.export.save writes", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p, err := readExported(filepath.Base(path), file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func readExported(name string, from io.ReaderAt, size int64) (*Program, error) {
	file, err := pt2.Open(from, size)
	if err != nil {
		return nil, err
	}
	g := file.Program
	if err := cmp.Or(checkSupported(g), checkHasValues(g)); err != nil {
		return nil, err
	}
	p := &Program{
		state:     map[string]*tensor.Tensor{},
		constants: map[string]*tensor.Tensor{},
		name:      name,
		fixed:     fixedParts(name, g.Graph),
		exported:  func() *pt2.Program { return g },
	}
	loader := exportedWeights{File: file, whole: map[*pt2.Storage]*dispatch.Handle{}}
	// What is not kept goes at once, so that a load that fails leaves nothing in HBM.
	err = tensor.Try(func() {
		tensor.Scope(func() {
			made := map[*pt2.Weight]*dispatch.Handle{}
			for _, w := range g.Weights {
				if w.Tie == nil && loader.err == nil {
					made[w] = loader.load(w)
				}
			}
			for _, w := range g.Weights {
				if loader.err == nil {
					p.holder(w)[w.Name] = (*tensor.Tensor)(made[cmp.Or(w.Tie, w)]).Keep()
				}
			}
		})
	})
	if err = cmp.Or(loader.err, err); err != nil {
		return nil, err
	}
	for at, text := range g.Lines {
		source.Quote(at, text)
	}
	return p, nil
}

func checkSupported(g *pt2.Program) error {
	missing := replay.Unsupported(g.Graph)
	if len(missing) == 0 {
		return nil
	}
	text, hasATen := fmt.Sprintf("the graph has %s:", units.Count(len(missing), "unsupported op")), false
	lines := []string{text}
	for _, target := range slices.Sorted(maps.Keys(missing)) {
		line, first := fmt.Sprintf("  %s, %s", target, units.Count(len(missing[target]), "call")), missing[target][0]
		if first.At.Line > 0 {
			line += fmt.Sprintf(", as at %v", first.At)
		}
		if first.Module != "" {
			line += " in " + first.Module
		}
		lines, hasATen = append(lines, line), hasATen || strings.HasPrefix(target, "aten.")
	}
	if hasATen {
		lines = append(lines, "Saving program.run_decompositions() in its place turns many of ATen's ops into Core ATen's, which are all supported.")
	}
	return errors.New(strings.Join(lines, "\n"))
}

func checkHasValues(g *pt2.Program) error {
	i := slices.IndexFunc(g.Weights, func(w *pt2.Weight) bool { return w.Valueless })
	if i < 0 || dispatch.ShapesOnly() {
		return nil
	}
	return fmt.Errorf("the weight %s has no values, as when a model is exported on the meta device; "+
		"plan with it on the dry backend (%%backend dry, or gotpu fit), or export it with real weights to run it", g.Weights[i].Name)
}

// exportedWeights sends a file's weights to the device. The dry backend reads none of them.
type exportedWeights struct {
	*pt2.File
	// whole has the storages that weights are views of.
	whole map[*pt2.Storage]*dispatch.Handle
	err   error
}

func (e *exportedWeights) load(w *pt2.Weight) (h *dispatch.Handle) {
	const op = "LoadExported"
	write := func(t ir.Type, read func(dst []byte) error) *dispatch.Handle {
		return dispatch.Write(op, t, func(dst []byte) { e.err = cmp.Or(e.err, read(dst)) })
	}
	switch s := w.Storage; {
	case s == nil:
		h = write(w.Type, func([]byte) error { return nil })
	case w.Overlaps:
		if e.whole[s] == nil {
			e.whole[s] = write(ir.Type{DType: s.DType, Dims: []int{s.Count}}, func(dst []byte) error { return e.ReadStorage(s, dst) })
		}
		h = dispatch.Call(op, "as_strided", dispatch.Call(op, "detach", e.whole[s])[0], w.Dims, w.Strides, w.Offset)[0]
	default:
		h = write(w.Compact(), func(dst []byte) error { return e.ReadWeight(w, dst) })
		if !w.Compact().Equal(w.Type) {
			h = dispatch.Call(op, "expand", h, w.Dims)[0]
		}
	}
	if w.RequiresGrad {
		h.RequireGrad()
	}
	return h
}
