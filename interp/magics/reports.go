package magics

// This file has the reports that take an argument. One that takes none, and cannot be interrupted, needs only its row in the table.

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector/drawing"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/advice"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/fit"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// who reports every tensor, one tensor with its statistics, or the tensors inside one variable.
func (*Magics) who(ctx context.Context, name string) (document.Report, error) {
	r := profiler.TensorsNow()
	if name == "" {
		return r, nil
	}
	if slices.ContainsFunc(r.Tensors, func(t tensorinfo.Tensor) bool { return t.Name == name }) {
		detail, err := tensorinfo.Read(ctx, name, tensorinfo.Look{Bins: tensorinfo.SummaryBins, Window: &tensorinfo.Window{Rows: 6, Columns: 6}})
		if err != nil {
			return nil, err
		}
		return detail, nil
	}
	var names []string
	for _, t := range r.Tensors {
		names = append(names, t.Name, t.Variable)
	}
	r.Tensors = slices.DeleteFunc(r.Tensors, func(t tensorinfo.Tensor) bool { return !strings.HasPrefix(t.Name, name+".") })
	if len(r.Tensors) == 0 {
		return nil, fmt.Errorf("%q is not a tensor, and holds none%s", name, typo.Hint(name, names))
	}
	return r, nil
}

func (*Magics) hbm(_ context.Context, when string) (document.Report, error) {
	switch when {
	case "":
		return profiler.HBMAfterGC(), nil
	case "peak":
		return profiler.PeakAfterGC(), nil
	case "timeline":
		profiler.HBMAfterGC() // which settles the figures
		return profiler.TimelineNow(), nil
	}
	return nil, fmt.Errorf("%q is not understood; the form is %%hbm [peak | timeline] [--json]", when)
}

// graph narrows the report to the executables whose keys begin with key.
func (*Magics) graph(_ context.Context, key string) (document.Report, error) {
	if key == "" {
		return drawing.Illustrated{Graph: profiler.WholeGraphOfRun(0)}, nil
	}
	r := profiler.GraphAfterCompiles()
	r.Executables = slices.DeleteFunc(r.Executables, func(l profiler.Launch) bool { return !strings.HasPrefix(l.Key, key) })
	r.Programs = slices.DeleteFunc(r.Programs, func(p profiler.Program) bool { return !strings.HasPrefix(p.Key, key) })
	if len(r.Programs) == 0 {
		return nil, noSuchExecutable(key)
	}
	return drawing.Illustrated{Graph: r}, nil
}

// hlo narrows its report as graph does.
func (*Magics) hlo(_ context.Context, argument string) (document.Report, error) {
	words := strings.Fields(strings.Replace(argument, "--for=", "--for ", 1))
	at := slices.Index(words, "--for")
	forTPU := at >= 0 && at+1 < len(words) && words[at+1] == "tpu"
	if forTPU {
		words = slices.Delete(words, at, at+2)
	}
	key := strings.Join(words, " ")
	if len(words) > 1 || strings.HasPrefix(key, "-") {
		return nil, fmt.Errorf("%q is not understood; the form is %%hlo [--for tpu] [KEY] [--json]", argument)
	}
	r := profiler.HLOAfterCompiles(forTPU)
	r.Modules = slices.DeleteFunc(r.Modules, func(m profiler.Module) bool { return !strings.HasPrefix(m.Key, key) })
	if key != "" && len(r.Modules) == 0 {
		return nil, noSuchExecutable(key)
	}
	return r, nil
}

func noSuchExecutable(key string) error {
	return fmt.Errorf("the last cell that ran ops has no executable whose key begins with %q; %%graph lists them", key)
}

func lastProfile() profiler.Profile { return profiler.ProfileOfRun(0, 0) }

func (*Magics) advise(ctx context.Context, _ string) (document.Report, error) {
	report, err := advice.AfterGC(ctx, 0)
	if err != nil {
		return nil, err
	}
	return report, nil
}

func (m *Magics) fit(ctx context.Context, argument string) (document.Report, error) {
	words := strings.Fields(argument)
	for i, word := range words { // as a shell needs around a pattern
		words[i] = strings.Trim(word, `'"`)
	}
	q, err := fit.ParseFlags(words)
	if err != nil {
		return nil, err
	}
	var variable any
	if q.Model != "" && m.session != nil {
		variable = m.session.Variable(q.Model)
	}
	report, err := fit.AnswerInSession(ctx, q, variable)
	if err != nil {
		return nil, err
	}
	return report, nil
}

func (*Magics) cache(_ context.Context, argument string) (document.Report, error) {
	if argument == "" {
		return profiler.CacheAfterCompiles(), nil
	}
	request, err := command.Parse(strings.Fields(argument))
	if err != nil {
		return nil, err
	}
	listing, err := request.Run(dispatch.CacheAfterCompiles(), deferfuse.CheckExecutable)
	if listing == nil {
		return nil, err
	}
	return profiler.CacheListing(*listing), err
}

// layout takes a shape, or the name of a tensor.
func (*Magics) layout(_ context.Context, shape string) (document.Report, error) {
	for _, t := range profiler.TensorsNow().Tensors {
		if t.Name == shape {
			shape = t.Shape
		}
	}
	tiling, err := profiler.TilingOf(shape)
	if err != nil {
		return nil, err
	}
	return tiling, nil
}

func (m *Magics) inspect(_ context.Context, address string) (document.Report, error) {
	link, err := m.session.Inspect(address)
	if err != nil {
		return nil, err
	}
	return link, nil
}
