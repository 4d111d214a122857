package kernelcheck

import (
	"fmt"
	"strings"
	"sync"
)

// Verdict is what came of checking one kernel, at one shape.
type Verdict struct {
	Name string `json:"name"`
	// Problem is "" if the Mosaic form compiled, and agreed with the plain loop.
	Problem string `json:"problem,omitempty"`
	// Difference is the greatest, as a share of the plain form's greatest magnitude.
	Difference float64 `json:"difference"`
}

// Verdicts has one for each kernel that has been checked. A failure is final. Its methods may be called at any time.
type Verdicts struct {
	mu    sync.Mutex
	known map[key]Verdict
	order []key
	// blanks counts the comparisons of each kernel that have shown nothing, and noted has the failures that the user knows.
	blanks map[key]int
	noted  map[string]bool
}

// List returns them in the order that they were reached.
func (v *Verdicts) List() (all []Verdict) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, k := range v.order {
		all = append(all, v.known[k])
	}
	return all
}

// set needs the lock.
func (v *Verdicts) set(k key, verdict Verdict) {
	if v.known == nil {
		v.known = map[key]Verdict{}
	}
	earlier, known := v.known[k]
	if !known {
		v.order = append(v.order, k)
	}
	if earlier.Problem == "" {
		v.known[k] = verdict
	}
}

func (v *Verdicts) fail(k kernel, difference float64, problem string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.set(k.key, Verdict{Name: k.name, Problem: problem, Difference: difference})
}

func (v *Verdicts) failIfUnknown(k kernel, problem string) {
	if len(v.of([]kernel{k})) == 0 {
		v.fail(k, 0, problem)
	}
}

// maxBlanks bounds how often a kernel is compared while a result of it is all zeros, as a first gradient may be.
const maxBlanks = 4

// pass records that the two forms agree. If blank is set that has shown little, so the next launch is compared too.
func (v *Verdicts) pass(k kernel, difference float64, blank bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.blanks == nil {
		v.blanks = map[key]int{}
	}
	if blank {
		v.blanks[k.key]++
	}
	if !blank || v.blanks[k.key] >= maxBlanks {
		v.set(k.key, Verdict{Name: k.name, Difference: difference})
	}
}

// of returns those that some kernels have.
func (v *Verdicts) of(kernels []kernel) map[key]Verdict {
	v.mu.Lock()
	defer v.mu.Unlock()
	found := map[key]Verdict{}
	for _, k := range kernels {
		if verdict, known := v.known[k.key]; known {
			found[k.key] = verdict
		}
	}
	return found
}

// adopt takes those that another process has reached.
func (v *Verdicts) adopt(theirs map[key]Verdict, kernels []kernel) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, k := range kernels {
		if verdict, known := theirs[k.key]; known {
			v.set(k.key, verdict)
		}
	}
}

// split sets the kernels that have failed apart from the rest.
func (v *Verdicts) split(kernels []kernel) (rest, failed []kernel) {
	return splitBy(v.of(kernels), kernels)
}

func splitBy(verdicts map[key]Verdict, kernels []kernel) (rest, failed []kernel) {
	for _, k := range kernels {
		if verdicts[k.key].Problem == "" {
			rest = append(rest, k)
		} else {
			failed = append(failed, k)
		}
	}
	return rest, failed
}

// notes explains the failures of some kernels, once for each name.
func (v *Verdicts) notes(failed []kernel) (notes []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.noted == nil {
		v.noted = map[string]bool{}
	}
	for _, k := range failed {
		if !v.noted[k.name] {
			v.noted[k.name] = true
			notes = append(notes, fmt.Sprintf("the kernel %q runs as a plain loop, which is right but slow, and not through Mosaic: %s", k.name, v.known[k.key].Problem))
		}
	}
	return notes
}

// summary is the start of a compiler's error, which may go on to quote a whole module.
func summary(err error) string {
	first, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Sprintf("%.400s", first)
}
