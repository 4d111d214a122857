package magics

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch/probe"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/numerics"
)

// numericsWords are offered as the argument of %numerics.
var numericsWords = slices.Concat([]string{"on", "off"}, numerics.Quantities, numerics.Figures)

// numerics starts or stops the recording, or shows some of it.
func (*Magics) numerics(_ context.Context, argument string) (document.Report, error) {
	first, rest, _ := strings.Cut(argument, " ")
	switch {
	case first == "on":
		every, err := parseInterval(rest)
		if err != nil {
			return nil, err
		}
		probe.Start(every)
		return numerics.Started{Report: numerics.Now()}, nil
	case first == "off" && rest != "":
		return nil, errors.New("nothing follows off")
	case first == "off":
		probe.Stop()
		return numerics.Stopped{Report: numerics.Now()}, nil
	}
	view, err := numerics.Now().View(strings.Fields(argument)...)
	if err != nil {
		return nil, err
	}
	return view, nil
}

// parseInterval returns 0 for no text.
func parseInterval(text string) (int, error) {
	const most = 1_000_000
	if text == "" {
		return 0, nil
	}
	every, err := strconv.Atoi(text)
	if err != nil || every < 1 || every > most {
		return 0, fmt.Errorf("%.40q is not a number of steps from 1 to %d; %%numerics on 10 samples every tenth step", text, most)
	}
	return every, nil
}
