package interp

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/export"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/link"
	"github.com/gotpu/gotpu/interp/internal/translate"
	"github.com/gotpu/gotpu/interp/magics"
)

// runParts runs a cell's code and magics. Nothing that could not be taken back is done until
// all of its code is known to compile, except for fetching the modules which that needs.
// Code below %load or %cd depends on what they do, so it is checked only in its turn.
func (s *Session) runParts(ctx context.Context, parts []cell.Part) *Error {
	for _, part := range parts {
		if part.Magic == "%get" {
			if err := s.runMagic(ctx, part, nil); err != nil {
				return err
			}
		}
	}
	parts = slices.DeleteFunc(parts, func(p cell.Part) bool { return p.Magic == "%get" })
	if len(parts) > 2 || len(parts) == 2 && !magics.TakesRest(parts[0]) {
		if err := s.rehearse(ctx, parts); err != nil {
			return err
		}
	}
	return s.runInTurn(ctx, parts)
}

func (s *Session) rehearse(ctx context.Context, parts []cell.Part) (failure *Error) {
	s.locked(func() {
		scope := s.scope
		defer func() { s.scope = scope }()
		scope.Rehearse(func() {
			for _, part := range parts {
				if part.Magic != "" {
					failure = fromMagic(magics.Check(part))
					if failure != nil || part.Magic == "%load" || part.Magic == "%cd" {
						return
					} else if part.Magic == "%reset" {
						s.scope = check.NewScope(scope.Library)
					}
					continue
				}
				u, err := s.check(ctx, part)
				if err != nil {
					failure = s.fromCompile(part, err)
					return
				}
				u.Commit()
				for _, v := range u.AllVariables() {
					s.scope.Define(check.EntityOf(v))
				}
			}
		})
	})
	return failure
}

func (s *Session) runInTurn(ctx context.Context, parts []cell.Part) *Error {
	for i, part := range parts {
		var err *Error
		switch {
		case part.Magic == "":
			err = s.runCode(ctx, part)
		case magics.TakesRest(part):
			return s.runMagic(ctx, part, parts[i+1:])
		default:
			err = s.runMagic(ctx, part, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) check(ctx context.Context, part cell.Part) (_ *check.Unit, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the checker failed: %v", r)
		}
	}()
	code, err := cell.Parse(part)
	if err != nil {
		return nil, err
	}
	return s.scope.Check(ctx, part.Unit, code)
}

// compiled is code that the session has taken the declarations of, and that may run any number of times.
type compiled struct {
	part    cell.Part
	unit    *check.Unit
	program *link.Program
}

func (s *Session) runCode(ctx context.Context, part cell.Part) *Error {
	c, err := s.compile(ctx, part)
	if err != nil {
		return err
	}
	return s.runOnce(ctx, c)
}

func (s *Session) compile(ctx context.Context, part cell.Part) (*compiled, *Error) {
	defer s.untimed(time.Now())
	c := &compiled{part: part}
	var err error
	stale := false
	s.locked(func() {
		if c.unit, err = s.check(ctx, part); err == nil {
			c.program, err = s.linker.Compile(c.unit)
		}
		if err == nil && ctx.Err() == nil {
			stale = s.commit(c.unit, c.program)
		}
	})
	if ctx.Err() != nil {
		return nil, s.fromPanic(&hooks.Panic{Kind: hooks.Interrupted}, part.Unit)
	} else if err != nil {
		return nil, s.fromCompile(part, err)
	}
	if stale {
		s.upgradeVariables()
	}
	for _, note := range c.unit.Notes {
		s.streams.write("stderr", note+"\n")
	}
	return c, nil
}

// runOnce runs code as a cell of its own, for reports and for %export.
func (s *Session) runOnce(ctx context.Context, c *compiled) *Error {
	s.runtime.BeginCell(c.part.Unit)
	s.runtime.BeginRecording(c.part.Unit)
	step, err := s.perform(ctx, c, s.labelTensors)
	s.history = append(s.history, step)
	s.settle() // which finds the tensors that the cell has lost, as its record needs
	s.addAdvice(ctx, err, s.runtime.EndRecording())
	return err
}

// settle makes the HBM figures of the code that has just run final. It does nothing if they already are.
func (s *Session) settle() {
	defer s.untimed(time.Now())
	inspect.Settle()
}

// perform runs code, and waits for the device.
func (s *Session) perform(ctx context.Context, c *compiled, label func(*check.Unit)) (export.Step, *Error) {
	if c.unit.Program {
		flag.CommandLine = newFlags()
	}
	dir, _ := os.Getwd()
	step := export.Step{Part: c.part, Dir: dir}
	ended := s.await(ctx, c.unit, c.program, &step)
	label(c.unit)
	ended = awaitDevice(ctx, ended)
	defer s.untimed(time.Now())
	settleDisplays(ctx)
	return step, s.fromPanic(ended, c.part.Unit)
}

// commit gives the session what a cell declares. It reports whether values in interfaces now
// lack methods.
func (s *Session) commit(u *check.Unit, program *link.Program) (stale bool) {
	displaced, altered := u.Commit()
	s.variables.waiting, s.variables.defined = map[*check.Entity][]func(){}, nil
	for _, f := range u.Funcs {
		if f.After == nil {
			program.Install(f)
		} else {
			s.variables.waiting[f.After] = append(s.variables.waiting[f.After], func() { program.Install(f) })
		}
	}
	for _, e := range altered {
		stale = s.linker.Alter(e) || stale
	}
	for _, old := range displaced {
		s.discard(old)
	}
	return stale
}

// await runs a cell's steps, and notes in step how far they got.
func (s *Session) await(ctx context.Context, u *check.Unit, program *link.Program, step *export.Step) (ended *hooks.Panic) {
	completed := 0
	run := s.linker.Start(program.Steps, source.Pos{Unit: step.Unit}, u.Program && translate.RunsMain(u), func(i int) {
		s.locked(func() { completed = max(completed, i+1-program.Own); program.Done(i) })
	})
	defer run.Finish()
	defer s.locked(func() {
		step.Defined = s.variables.defined
		// A cell that ends with an error has run every statement.
		if ended != nil && ended.Kind != hooks.Errored {
			step.Failed, step.Completed, step.Panicked = true, translate.Statements(u, completed), ended.Kind == hooks.Panicked
		}
	})
	return s.outcome(ctx, run)
}
