package interp

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector/drawing"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// withoutJSON returns a magic's words but for --json, and whether that is among them.
func withoutJSON(text string) (words []string, asJSON bool) {
	words = strings.Fields(withoutComment(text))
	asJSON = slices.Contains(words, "--json")
	return slices.DeleteFunc(words, func(w string) bool { return w == "--json" }), asJSON
}

func (s *Session) runReport(ctx context.Context, r magic, text string) error {
	words, asJSON := withoutJSON(text)
	argument := strings.Join(words, " ")
	if argument != "" && r.argument == "" || strings.HasPrefix(argument, "-") && !r.flags {
		return fmt.Errorf("%q is not understood; the form is %s", argument, r.usage())
	}
	value, err := r.read(s, ctx, argument)
	if value != nil {
		s.report(value, asJSON)
	}
	return err
}

func (s *Session) report(value any, asJSON bool) {
	if asJSON {
		encoded, err := json.Marshal(value)
		if err != nil {
			s.streams.write("stderr", fmt.Sprintf("the report has no JSON, which is a bug in gotpu: %v\n", err))
			return
		}
		s.streams.write("stdout", string(encoded)+"\n")
		return
	}
	if d := value.(document.Report).Document(); d.Plain {
		s.streams.write("stdout", d.Text(display.Columns())+"\n")
	} else {
		display.Show("", d.Bundle(), false)
	}
}

func readWho(_ *Session, ctx context.Context, name string) (any, error) {
	r := profiler.ReadTensors()
	if name == "" {
		return r, nil
	}
	var names []string
	for _, t := range r.Tensors {
		names = append(names, t.Name, t.Variable)
	}
	if slices.ContainsFunc(r.Tensors, func(t tensorinfo.Tensor) bool { return t.Name == name }) {
		detail, err := tensorinfo.Read(ctx, name, tensorinfo.Look{Bins: 32, Window: &tensorinfo.Window{Rows: 6, Columns: 6}})
		if err != nil {
			return nil, err
		}
		return detail, nil
	}
	if r.Tensors = slices.DeleteFunc(r.Tensors, func(t tensorinfo.Tensor) bool { return !strings.HasPrefix(t.Name, name+".") }); len(r.Tensors) == 0 {
		return nil, fmt.Errorf("%q is not a tensor, and holds none%s", name, typo.Hint(name, names))
	}
	return r, nil
}

func readHBM(_ *Session, _ context.Context, when string) (any, error) {
	switch when {
	case "":
		return profiler.ReadHBM(), nil
	case "peak":
		return profiler.ReadPeak(), nil
	case "timeline":
		profiler.ReadHBM() // which settles the figures
		return profiler.PeekTimeline(), nil
	}
	return nil, fmt.Errorf("%q is not understood; the form is %%hbm [peak | timeline] [--json]", when)
}

func readMesh(*Session, context.Context, string) (any, error) { return profiler.ReadMesh(), nil }

// readGraph narrows the report to the executables whose keys begin with key.
func readGraph(_ *Session, _ context.Context, key string) (any, error) {
	r := profiler.ReadGraph()
	r.Executables = slices.DeleteFunc(r.Executables, func(l profiler.Launch) bool { return !strings.HasPrefix(l.Key, key) })
	r.Programs = slices.DeleteFunc(r.Programs, func(p profiler.Program) bool { return !strings.HasPrefix(p.Key, key) })
	if key != "" && len(r.Programs) == 0 {
		return nil, fmt.Errorf("the last cell that ran ops has no executable whose key begins with %q; %%graph lists them", key)
	}
	return drawing.Illustrated{Graph: r}, nil
}

func readProfile(*Session, context.Context, string) (any, error) {
	return profiler.ReadProfile(0, 0), nil
}

func readCache(_ *Session, _ context.Context, argument string) (any, error) {
	if argument == "" {
		return profiler.ReadCache(), nil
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

func readLayout(_ *Session, _ context.Context, shape string) (any, error) {
	for _, t := range profiler.ReadTensors().Tensors {
		if t.Name == shape {
			shape = t.Shape
		}
	}
	layout, err := profiler.ReadTiling(shape)
	if err != nil {
		return nil, err
	}
	return layout, nil
}
