package kernel

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/version"
	"github.com/gotpu/gotpu/interp"
)

// arguments holds the fields of every request that is answered here.
type arguments struct {
	Code         string `json:"code"`
	Silent       bool   `json:"silent"`
	StoreHistory bool   `json:"store_history"`
	StopOnError  bool   `json:"stop_on_error"`
	Cursor       int    `json:"cursor_pos"`
	Restart      bool   `json:"restart"`
}

// answer replies to a request between a busy and an idle status. It sends no
// reply if f returns nil.
func (k *kernel) answer(r *request, f func(a arguments) object) {
	k.publish(r, "status", object{"execution_state": "busy"})
	defer k.publish(r, "status", object{"execution_state": "idle"})
	var reply object
	a := arguments{StoreHistory: true, StopOnError: true}
	if err := json.Unmarshal(r.content, &a); err != nil {
		reply = failure("BadRequest", err.Error(), nil)
	} else {
		reply = f(a)
	}
	if kind, isRequest := strings.CutSuffix(r.kind, "_request"); reply != nil && isRequest {
		if reply["status"] == nil {
			reply["status"] = "ok"
		}
		r.peer.Send(k.codec.encode(r.route, r, kind+"_reply", reply))
	}
}

func failure(name, value string, detail []string) object {
	return object{"status": "error", "ename": name, "evalue": value, "traceback": append([]string{value}, detail...)}
}

// handle answers the requests that need no session, on either channel.
func (k *kernel) handle(r *request) {
	k.answer(r, func(a arguments) object {
		switch r.kind {
		case "kernel_info_request":
			return object{
				"protocol_version": protocolVersion, "implementation": "gotpu", "implementation_version": version.String(),
				"banner": "gotpu: Go on an emulated TPU. %help lists the magics.", "debugger": false, "help_links": []object{},
				"language_info": object{
					"name": "go", "version": strings.TrimPrefix(runtime.Version(), "go"), "mimetype": "text/x-go", "file_extension": ".go",
				},
			}
		case "interrupt_request":
			k.interruptCell()
			return object{}
		case "shutdown_request":
			return object{"restart": a.Restart}
		case "is_complete_request":
			if complete, depth := interp.IsComplete(a.Code); !complete {
				return object{"status": "incomplete", "indent": strings.Repeat("\t", depth)}
			}
			return object{"status": "complete"}
		case "inspect_request":
			code := []rune(a.Code)
			help, data := k.session.Help(a.Code, len(string(code[:min(max(a.Cursor, 0), len(code))]))), object{}
			if help != "" {
				data[display.Text] = help
			}
			return object{"found": help != "", "data": data, "metadata": object{}}
		case "history_request":
			return object{"history": []object{}}
		case "comm_info_request":
			return object{"comms": object{}}
		}
		return nil
	})
	if r.kind == "shutdown_request" {
		k.quit()
	}
}

func (k *kernel) handleShell(ctx context.Context, r *request) {
	switch r.kind {
	case "execute_request":
		abort, queued := false, 0
		k.answer(r, func(a arguments) (reply object) {
			reply = k.execute(ctx, r, a)
			if abort = reply["status"] == "error" && a.StopOnError && !a.Silent; abort {
				time.Sleep(stragglers)
			}
			// Whatever is sent once the client has this reply is not aborted.
			queued = len(k.shell)
			return reply
		})
		for ; abort && queued > 0; queued-- {
			if next := <-k.shell; next.kind == "execute_request" {
				k.answer(next, func(arguments) object { return object{"status": "aborted", "execution_count": k.count} })
			} else {
				k.handleShell(ctx, next)
			}
		}
	case "complete_request":
		k.answer(r, func(a arguments) object {
			code := []rune(a.Code)
			end := min(max(a.Cursor, 0), len(code))
			matches, word := k.session.Complete(string(code[:end]))
			start, texts, typed := end-utf8.RuneCountInString(word), []string{}, []object{}
			for _, m := range matches {
				texts = append(texts, m.Text)
				typed = append(typed, object{"start": start, "end": end, "text": m.Text, "type": m.Kind, "signature": m.Signature})
			}
			return object{"matches": texts, "cursor_start": start, "cursor_end": end, "metadata": object{"_jupyter_types_experimental": typed}}
		})
	default:
		k.handle(r)
	}
}

// stragglers is how long a failed cell waits for the rest of a "run all" to arrive.
const stragglers = 50 * time.Millisecond

func (k *kernel) execute(ctx context.Context, r *request, a arguments) object {
	name := "[ ]"
	if a.StoreHistory && !a.Silent {
		k.count++
		name = fmt.Sprintf("[%d]", k.count)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k.mu.Lock()
	k.interrupt = cancel
	k.mu.Unlock()

	out := &output{count: k.count, publish: func(kind string, content object) {
		if !a.Silent {
			k.publish(r, kind, content)
		}
	}}
	out.send("execute_input", object{"code": a.Code, "execution_count": k.count})
	err := k.session.Execute(ctx, name, a.Code, out)
	out.flush()
	if err == nil {
		return object{"execution_count": k.count, "user_expressions": object{}, "payload": []object{}}
	}
	reply := failure(err.Kind, err.Message, err.Detail)
	out.send("error", object{"ename": reply["ename"], "evalue": reply["evalue"], "traceback": reply["traceback"]})
	reply["execution_count"] = k.count
	return reply
}
