package advice

// PyTorch takes its own gradients, so the record of a Python cell has a backward pass only as more ops. The remedies
// that change what is saved for a gradient therefore cannot be replayed. This file has those that can, with their
// examples in Python. None has edits, since package rewrite reads Go.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/units"
)

// PyTorch is a dispatch.Host whose user writes Python.
type PyTorch interface{ IsPyTorch() }

var pyTorchProposers = []func(*study) []*proposal{(*study).smallerBatch, (*study).autocastInPython, (*study).hostReadsInPython}

const pyTorchNote = "For PyTorch it tries a smaller batch, autocast and fewer reads. It cannot replay checkpointing or torch.no_grad, which may save more."

// inPython gives a remedy that Go and Python share its example in Python.
func inPython(p *proposal) {
	p.splices = nil
	if p.Kind == KindBatch {
		p.Example = fmt.Sprintf("x = x[:%d].clone()  # and likewise the targets, or DataLoader(batch_size=%[1]d)", p.batch)
	}
}

func (s *study) autocastInPython() []*proposal {
	var first source.Pos
	for _, step := range s.Steps {
		if !step.IsProduct() {
			continue
		}
		// A cell that has it anywhere has left it out of the rest on purpose.
		if s.result(step).DType != ir.Float32 {
			return nil
		}
		if first.Line == 0 {
			first = step.At
		}
	}
	if first.Line == 0 {
		return nil
	}
	return []*proposal{{
		Remedy: Remedy{
			Kind: KindAutocast, Title: "Autocast to bfloat16",
			Example: "with torch.autocast(\"tpu\", dtype=torch.bfloat16):\n\t...  # the forward pass and the loss",
			Why:     "Products and what they save are in float32. In bfloat16 they take half the bytes, to hold and to move.",
			Caveat:  "Activations keep 8 bits of precision. In training the figure is rough, since the replay narrows the backward pass's products too.",
		},
		at: first, measures: []Measure{Peak, Time},
		change: func(d *draft) { d.changeSites(func(site *record.Site) { site.Autocast = ir.BFloat16 }) },
	}}
}

// hostReadsInPython leaves one in ten of the reads that a line makes, unless they steer the script.
func (s *study) hostReadsInPython() (proposals []*proposal) {
	var reads groups[source.Pos, int]
	for i, step := range s.Steps {
		if step.Kind == record.Read && ir.Count(s.factOf(step.Args[0]).Dims) == 1 {
			reads.add(step.At, i)
		}
	}
	for at, steps := range reads.all {
		if len(steps) < leastReads || !readsForItsValue(at) {
			continue
		}
		proposals = append(proposals, &proposal{
			Remedy: Remedy{
				Kind: KindHostRead, Title: "Read only every tenth step",
				Why:     fmt.Sprintf("The line reads a value %s, and each time the host waits until the device is idle.", units.Count(s.timesInCell(steps), "time")),
				Caveat:  "This holds if the loop can go on without the other values. To keep them all, add or stack loss.detach() on the device.",
				Example: fmt.Sprintf("if step %% %d == 0:\n\tprint(step, loss.item())", readEvery),
			},
			at: at, measures: []Measure{Time}, group: at.String(),
			change: func(d *draft) {
				for count, i := range steps {
					d.dropped[i] = count%readEvery != 0
				}
			},
		})
	}
	return proposals
}

// readsForItsValue reports whether a line of Python is known, and is no condition.
func readsForItsValue(at source.Pos) bool {
	lines := strings.Split(dispatch.SourceText(at.Unit), "\n")
	if at.Line < 1 || at.Line > len(lines) {
		return false
	}
	isCondition := func(word string) bool { return slices.Contains([]string{"if", "elif", "while", "assert"}, word) }
	return !slices.ContainsFunc(strings.Fields(lines[at.Line-1]), isCondition)
}
