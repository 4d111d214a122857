package fit

// This file answers %fit, which asks about what a session holds.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
)

// AnswerInSession is [Answer] for the session of the calling goroutine, which it does not change, and whose settings are the defaults.
// With no Model it plans the last cell that ran ops. Variable is the value of the one that has the Model's name, or nil:
// a language model is planned as a configuration is, and anything else by the last cell that used its tensors.
func AnswerInSession(ctx context.Context, q Question, variable any) (r profiler.Fit, err error) {
	lm, isLanguageModel := variable.(*model.LanguageModel)
	var recording *dispatch.Recording
	if q.Model == "" || variable != nil && !isLanguageModel {
		if recording, err = lastRecording(q.Model); err != nil {
			return r, err
		}
	}
	s := &study{ctx: ctx, commandOf: magicCommand, usualDevices: dispatch.Current().Get("devices")}
	if recording != nil {
		s.usualDevices = recording.Settings["devices"]
	}
	q = q.with(s.followSession)
	switch {
	case recording != nil:
		err = s.openStep(q, recording)
	case isLanguageModel:
		err = s.openOwnModel(q, lm)
	default:
		err = s.open(q)
	}
	if err != nil {
		return r, err
	}
	r, _, err = s.answer()
	return r, err
}

// followSession leaves out the session's capacity if the question has a chip of its own.
func (s *study) followSession(q *Question) {
	rt, given := dispatch.Current(), q.Settings
	if len(q.Mesh) == 0 && !strings.Contains(given["chip"], "-") && given["topology"] == "" {
		given["devices"] = cmp.Or(given["devices"], s.usualDevices)
	}
	if given["chip"] == "" && given["topology"] == "" {
		given["chip"] = rt.Get("chip")
		if capacity := rt.Get("capacity"); capacity != "auto" {
			given["capacity"] = cmp.Or(given["capacity"], capacity)
		}
	}
	if precision := rt.Get("precision"); precision != "medium" {
		given["precision"] = cmp.Or(given["precision"], precision)
	}
}

// lastRecording finds that of the last cell that ran ops, on a variable's tensors if one is named.
func lastRecording(variable string) (*dispatch.Recording, error) {
	isHeld := func(s record.Storage) bool {
		return slices.Contains(s.Names, variable) || strings.HasPrefix(s.Path, variable+".")
	}
	for _, r := range slices.Backward(replay.Recordings()) {
		if variable == "" || slices.ContainsFunc(r.Storages, isHeld) {
			return r, nil
		}
	}
	if variable != "" {
		return nil, fmt.Errorf("%s is not a *model.LanguageModel, and no recent cell has used its tensors; run a step in a cell of its own, "+
			"under %%backend dry if it is too large, and then %%fit", variable)
	}
	return nil, errors.New("no cell has run ops; run a step and then %fit, or name a model, as in %fit lm --train")
}
