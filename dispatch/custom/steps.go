package custom

// This file lists a kernel's steps. It calls the user's functions for each position of the grid, and so does not hold the lock.
//
// A step is a row of numbers: 1 if it begins a run and otherwise 0, its position, and the index of each block.
// A run is the steps that fill one block of each result.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A listing is the steps of a kernel that has a Key.
type listing struct {
	key   string
	steps []int
}

// listings has a runtime's latest few, newest first, if they are not too long.
type listings []listing

const maxListings, maxListed = 4, 1 << 21

// findSteps spares a stack of equal blocks the listing of each one's steps.
func (k *kernelCall) findSteps() {
	if k.Key == "" {
		k.listSteps()
		return
	}
	key, known := fmt.Sprintf("%q %q %v %#v", k.Name, k.Key, k.Grid, k.grid), false
	dispatch.With(k.Name, func(l *dispatch.Locked) {
		for _, kept := range *dispatch.Local[listings](l) {
			if kept.key == key {
				k.grid.Steps, known = kept.steps, true
			}
		}
	})
	if known {
		return
	}
	k.listSteps()
	if len(k.grid.Steps) <= maxListed {
		dispatch.With(k.Name, func(l *dispatch.Locked) {
			kept := dispatch.Local[listings](l)
			*kept = slices.Insert((*kept)[:min(len(*kept), maxListings-1)], 0, listing{key: key, steps: k.grid.Steps})
		})
	}
}

// A lister goes through the grid. It numbers the inputs and then the results as one list of arrays.
type lister struct {
	*kernelCall
	blocks []Block
	arrays []ir.Blocked
	// run counts from 1. runOf gives the run that fills each block of a result, by the array and the block's number.
	run   int
	runOf map[[2]int]int
}

func (k *kernelCall) listSteps() {
	l := &lister{kernelCall: k, blocks: k.blocks(), arrays: slices.Concat(k.grid.In, k.grid.Out), runOf: map[[2]int]int{}}
	at := make([]int, len(k.Grid))
	for step := range ir.Count(k.Grid) {
		if dispatch.Interrupted() {
			panic(dispatch.ErrInterrupted)
		}
		rest := step
		for d, size := range slices.Backward(k.Grid) {
			at[d] = rest % size
			rest /= size
		}
		if k.Skip == nil || !k.Skip(slices.Clone(at)) {
			l.addStep(at)
		}
	}
}

func (l *lister) addStep(at []int) {
	flag := len(l.grid.Steps)
	l.grid.Steps = append(append(l.grid.Steps, 0), at...)
	beginsRun := false
	for i := range l.arrays {
		index, number := l.blockAt(i, at)
		l.grid.Steps = append(l.grid.Steps, index...)
		if i < len(l.In) {
			continue
		}
		earlier := l.runOf[[2]int{i, number}]
		if i == len(l.In) && earlier == 0 {
			beginsRun = true
			l.run++
			l.grid.Steps[flag] = 1
		}
		if beginsRun && earlier != 0 || !beginsRun && earlier != l.run {
			dispatch.Fail(l.Name, "at %v, block %v of %s is out of turn: the steps that fill a block must follow each other, and all results must move on together",
				at, index, l.describe(i))
		}
		l.runOf[[2]int{i, number}] = l.run
	}
}

// blockAt returns the index of an array's block at a position, and that block's number in row-major order.
func (l *lister) blockAt(i int, at []int) (index []int, number int) {
	a := l.arrays[i]
	index = l.blocks[i].index(at, len(a.Dims))
	if len(index) != len(a.Dims) {
		dispatch.Fail(l.Name, "at %v, the block of %s has the index %v, which needs %d numbers", at, l.describe(i), index, len(a.Dims))
	}
	for d, n := range index {
		count := max(shape.CeilDiv(a.Dims[d], a.Block[d]), 1)
		if n < 0 || n >= count {
			dispatch.Fail(l.Name, "at %v, the index %v is out of bounds for %s, which has %d blocks of %d along dimension %d",
				at, index, l.describe(i), count, a.Block[d], d)
		}
		number = number*count + n
	}
	return index, number
}

// describe numbers the inputs and then the results as one list.
func (k *kernelCall) describe(i int) string {
	if i < len(k.In) {
		return fmt.Sprintf("input %d, %v", i, k.grid.In[i].Type)
	}
	return fmt.Sprintf("result %d, %v", i-len(k.In), k.results[i-len(k.In)])
}
