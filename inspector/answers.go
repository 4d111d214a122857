package inspector

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"sync"
)

// An answerer answers what a page asks of any subject. A server does so on request, and
// a report has the answers written into it.
type answerer struct {
	subject

	mu sync.Mutex
	// recent holds the graphs that were last drawn, since a page asks for one group after another.
	recent []*picture
}

// questions lists the routes of answer.
var questions = []string{"state", "run", "sources", "moment", "advice", "nodes", "drawing"}

func (a *answerer) answer(ctx context.Context, route string, query url.Values) (any, error) {
	numbers := map[string]int{}
	for _, name := range []string{"run", "step", "node", "group"} {
		var err error
		numbers[name], err = strconv.Atoi(query.Get(name))
		if err != nil && query.Has(name) {
			return nil, fmt.Errorf("the %s %.40q is not a whole number", name, query.Get(name))
		}
	}
	switch route {
	case "state":
		return stateOf(a.subject, false), nil
	case "run":
		return runOf(a.subject, numbers["run"], maxSpans), nil
	case "sources":
		return append([]Source{}, sourcesOf(a.subject)...), nil
	case "advice":
		return a.advice(ctx, numbers["run"])
	case "moment":
		m := a.moment(int64(numbers["step"]), numbers["node"])
		return moment{brief(m, maxRows), len(m.Buffers)}, nil
	}
	p, err := a.pictureOf(numbers["run"], query.Get("version"))
	if err != nil {
		return nil, err
	}
	if route == "nodes" {
		return p.nodes(query.Get("form"))
	}
	return p.draw(query.Get("level"), numbers["group"])
}
