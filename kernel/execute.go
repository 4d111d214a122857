package kernel

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gotpu/gotpu/internal/secret"
)

// An execution is the content of an execute_request.
type execution struct {
	Code         string            `json:"code"`
	Silent       bool              `json:"silent"`
	StoreHistory bool              `json:"store_history"`
	StopOnError  bool              `json:"stop_on_error"`
	AllowStdin   bool              `json:"allow_stdin"`
	Expressions  map[string]string `json:"user_expressions"`
}

// stragglers is how long a failed cell waits for the rest of a "run all" to arrive.
const stragglers = 50 * time.Millisecond

// answerExecute returns how many of the waiting requests its failure aborts.
func (k *kernel) answerExecute(ctx context.Context, r *request) (aborted int) {
	k.answer(r, func() (reply object) {
		a := execution{StoreHistory: true, StopOnError: true}
		if err := r.read(&a); err != nil {
			reply = failure("BadRequest", err.Error(), nil)
		} else {
			reply = k.execute(ctx, r, a)
			if reply["status"] == "error" && a.StopOnError && !a.Silent {
				time.Sleep(stragglers)
				aborted = len(k.shell) // and nothing that is sent once the client has this reply
			}
		}
		reply["execution_count"] = k.count
		return reply
	})
	return aborted
}

// abort takes so many requests off the queue, and answers as usual all but the cells.
func (k *kernel) abort(ctx context.Context, count int) {
	for ; count > 0 && ctx.Err() == nil; count-- {
		if next := <-k.shell; next.kind == "execute_request" {
			k.answer(next, func() object { return object{"status": "aborted", "execution_count": k.count} })
		} else {
			k.handleShell(ctx, next)
		}
	}
}

func (k *kernel) execute(ctx context.Context, r *request, a execution) object {
	name, stored := "[ ]", a.StoreHistory && !a.Silent
	if stored {
		k.count++
		name = fmt.Sprintf("[%d]", k.count)
	}
	out := k.newOutput(r)
	if a.AllowStdin {
		out.asker = r
	}
	if a.Silent {
		out.parent = nil
	} else {
		k.shown.Store(r)
	}
	out.send("execute_input", object{"code": a.Code, "execution_count": k.count})
	k.comms.setCell(k.shown.Load())
	err := k.session.Execute(ctx, name, a.Code, out)
	var reply object
	if err != nil {
		reply = failure(err.Kind, err.Message, err.Detail)
		out.send("error", object{"ename": reply["ename"], "evalue": reply["evalue"], "traceback": reply["traceback"]})
	}
	result, payload := k.finish(out)
	if stored {
		k.history.add(entry{line: k.count, code: secret.Hide(a.Code), result: secret.HideKnown(result)})
	}
	if err != nil {
		return reply
	}
	return object{"user_expressions": k.evaluate(ctx, a.Expressions), "payload": payload}
}

// finish sends what a cell or a callback has left, and notes what it has changed.
func (k *kernel) finish(out *output) (result string, payload []object) {
	defer k.comms.flush()
	k.backend.Store(k.session.Backend())
	return out.end(k.shown.Load())
}

func (k *kernel) evaluate(ctx context.Context, expressions map[string]string) object {
	values := object{}
	for _, name := range slices.Sorted(maps.Keys(expressions)) {
		if b, err := k.session.Evaluate(ctx, expressions[name]); err != nil {
			values[name] = failure(err.Kind, err.Message, err.Detail)
		} else {
			data, metadata := b.Jupyter()
			values[name] = object{"status": "ok", "data": data, "metadata": metadata}
		}
	}
	return values
}
