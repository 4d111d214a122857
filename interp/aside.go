package interp

import (
	"context"
	"go/parser"
	"reflect"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// What errors and reports call the code that runs between cells.
const callbackName, expressionName = "[callback]", "[expression]"

// Call runs a control's callbacks as Execute does a cell, and never beside one. It shows
// their failure: in the area that they were writing to, or else on standard error.
func (s *Session) Call(ctx context.Context, f func(), out Output) {
	defer s.enter(callbackName, out)()
	s.runtime.BeginCell(callbackName)
	step := func([]reflect.Value) []reflect.Value {
		f()
		return []reflect.Value{reflect.ValueOf(1)} // the next step, of which there is none
	}
	run := s.linker.Start([]reify.Callable{step}, source.Pos{Unit: callbackName}, false, func(int) {})
	ended := s.outcome(ctx, run)
	run.Finish()
	s.labelAll()
	ended = awaitDevice(ctx, ended)
	settleDisplays(ctx)
	if failure := s.fromPanic(ended, callbackName); failure != nil {
		s.streams.send(func(out Output) {
			if s.streams.unwound != nil {
				out = captured{out, s.streams.unwound}
			}
			out.Stream("stderr", "in a callback: "+failure.Error()+"\n")
		})
	}
}

// Evaluate returns an expression's value. It is no cell: it shows nothing, and %export leaves it out.
func (s *Session) Evaluate(ctx context.Context, expression string) (display.Bundle, *Error) {
	if len(expression) > cell.MaxBytes {
		return nil, tooLarge(expressionName)
	}
	part := cell.Part{Text: cell.Clean(expression), Pos: source.Pos{Unit: expressionName, Line: 1}}
	s.setSource(expressionName, part.Text)
	if _, err := cell.Parse(part); err != nil {
		return nil, s.fromCompile(part, err)
	} else if _, err := parser.ParseExpr(part.Text); err != nil {
		return nil, &Error{Kind: "CompileError", Message: expressionName + ": this is not one expression"}
	}
	value := &result{display.Bundle{display.Text: ""}}
	s.streams.send(func(Output) {})
	defer s.streams.redirect(s.streams.redirect(value))
	defer s.streams.send(func(Output) {})
	c, err := s.compile(ctx, part)
	if err == nil {
		s.runtime.BeginCell(expressionName)
		_, err = s.perform(ctx, c, s.labelTensors)
	}
	var bundle display.Bundle
	s.streams.inTurn(func() { bundle = value.bundle })
	return bundle, err
}

// A result is an Output that keeps only the value.
type result struct{ bundle display.Bundle }

func (*result) Stream(string, string)                {}
func (*result) Display(string, display.Bundle, bool) {}
func (r *result) Result(b display.Bundle)            { r.bundle = b }
func (*result) Screen() display.Screen               { return display.Current() }
