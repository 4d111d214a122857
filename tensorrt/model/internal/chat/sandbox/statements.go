package sandbox

// This file lowers a template's tags. Each begins with a call of __at, which counts its steps.

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

type lowering struct {
	// tags is the lowered template.
	tags []string
	// open has the blocks that have not ended, with the innermost last.
	open     []*block
	line     int
	literals []string
	// mentioned has the names of the variables that the tags so far mention.
	mentioned map[string]bool
	// steps is the cost of the tag that is being lowered.
	steps int
}

type block struct {
	keyword string
	line    int
	hasElse bool
	// after has the tags that follow its end.
	after []string
	// assigned lists the variables that are set in its scope.
	assigned []string
	// A loop keeps two places among the tags, which are filled once assigned is known.
	beforeLoop, inLoop int
}

// The space after each lowered tag is trimmed. Without it the library takes quadratic time to look for text.
func statement(text string) string { return "{%- " + text + " -%} " }
func output(text string) string    { return "{{- " + text + " -}} " }
func assignment(name, x string) string {
	return statement("set " + name + " = " + x)
}

func (l *lowering) emit(tags ...string) { l.tags = append(l.tags, tags...) }

// fresh returns a name that no other tag has made.
func (l *lowering) fresh(purpose string) string { return fmt.Sprint(reserved, purpose, len(l.tags)) }

func (l *lowering) count(steps int) string {
	return call("at", strconv.Itoa(l.line), strconv.Itoa(steps))
}

// counted is x, with the cost of the tag paid before it is evaluated.
func (l *lowering) counted(x string) string { return "(" + l.count(l.steps) + " or " + x + ")" }

func (l *lowering) finish() string {
	if len(l.open) > 0 {
		b := l.open[len(l.open)-1]
		l.line = b.line
		failf("%s has no end%[1]s", b.keyword)
	}
	return strings.Join(l.tags, "")
}

func (l *lowering) lowerTag(t tag) {
	e := &expressions{tokens: t.tokens, template: l}
	l.steps = len(t.tokens) + 1
	switch {
	case t.kind == statementTag:
		l.statement(e)
	case t.kind == outputTag:
		l.emit(output(call("write", l.counted(e.tuple(e.expression)))))
	case t.text != "":
		l.literals = append(l.literals, t.text)
		l.emit(output(call("write", quote(t.text))))
	}
	if len(e.tokens) > 0 {
		failf("unexpected %.40q", e.tokens[0].text)
	}
}

func (l *lowering) statement(e *expressions) {
	switch keyword := e.word(); keyword {
	case "if":
		l.begin(keyword)
		l.emit(statement("if " + l.counted(e.tuple(e.expression))))
	case "elif":
		l.branch(keyword, "if")
		l.emit(statement("elif " + l.counted(e.tuple(e.expression))))
	case "else":
		l.branch(keyword, "if", "for").hasElse = true
		l.emit(statement(keyword))
	case "for":
		l.loop(e)
	case "break", "continue":
		if b := l.scope(); b.keyword != "for" {
			failf("%s is outside a loop", keyword)
		}
		l.emit(statement(keyword))
	case "set":
		l.set(e)
	case "macro":
		name := e.variable()
		l.assigns(name)
		e.expect("(")
		l.macro(keyword, name, e)
	case "call":
		l.callBlock(e)
	case "filter":
		b, text := l.capture(keyword)
		b.after = []string{output(call("write", l.counted(e.filters(e.filter(text)))))}
	case "generation":
		b, text := l.capture(keyword)
		b.after = []string{output(call("generation", text))}
	case "endif", "endfor", "endset", "endmacro", "endcall", "endfilter", "endgeneration":
		l.end(keyword)
	default:
		failf("the tag %.40q is not supported", keyword)
	}
}

func (l *lowering) begin(keyword string) *block {
	b := &block{keyword: keyword, line: l.line}
	l.open = append(l.open, b)
	checkDepth(len(l.open), "blocks")
	return b
}

// innermost returns the innermost block, which must be of a kind that a keyword belongs to.
func (l *lowering) innermost(keyword string, kinds ...string) *block {
	if len(l.open) == 0 || !slices.Contains(kinds, l.open[len(l.open)-1].keyword) {
		failf("unexpected %s", keyword)
	}
	return l.open[len(l.open)-1]
}

func (l *lowering) branch(keyword string, kinds ...string) *block {
	b := l.innermost(keyword, kinds...)
	if b.hasElse {
		failf("unexpected %s after else", keyword)
	}
	return b
}

// scope returns the innermost block that has variables of its own.
func (l *lowering) scope() *block {
	for _, b := range slices.Backward(l.open) {
		if b.keyword != "if" && !b.hasElse {
			return b
		}
	}
	return new(block)
}

func (l *lowering) assigns(name string) {
	if b := l.scope(); b.keyword == "for" {
		b.assigned = append(b.assigned, name)
	}
}

func (l *lowering) end(keyword string) {
	b := l.innermost(keyword, strings.TrimPrefix(keyword, "end"))
	l.open = l.open[:len(l.open)-1]
	switch b.keyword {
	case "if":
	case "for":
		l.forgetBetweenRounds(b)
	default:
		keyword = "endmacro"
	}
	l.emit(statement(keyword))
	l.emit(b.after...)
}

// targets takes the names before "in" or "=", and returns a function that makes the tags that set them.
func (l *lowering) targets(e *expressions) (names []string, assign func(x string) []string) {
	if e.accept("(") {
		names = e.until(")", e.variable)
	} else {
		names = []string{e.variable()}
		for e.accept(",") {
			names = append(names, e.variable())
		}
	}
	return names, func(x string) []string {
		if len(names) == 1 {
			return []string{assignment(names[0], x)}
		}
		tags := []string{assignment(reserved+"parts", call("unpack", x, strconv.Itoa(len(names))))}
		for i, name := range names {
			tags = append(tags, assignment(name, fmt.Sprintf("%sparts[%d]", reserved, i)))
		}
		return tags
	}
}

func (l *lowering) loop(e *expressions) {
	const item = reserved + "current"
	_, assign := l.targets(e)
	e.expect("in")
	head := "for " + item + " in " + call("iterate", l.counted(e.tuple(e.or)))
	if e.accept("if") {
		// The library's condition sees only one variable, so it calls a macro that sets them all.
		keep := l.fresh("keep")
		l.emit(statement("macro " + keep + "(" + item + ")"))
		l.emit(assign(item)...)
		l.emit(output(`"yes" if `+l.counted(e.expression())), statement("endmacro"))
		head += " if " + keep + "(" + item + ")"
	}
	if e.accept("recursive") {
		failf("a recursive loop is not supported")
	}
	b := l.begin("for")
	b.beforeLoop, b.inLoop = len(l.tags), len(l.tags)+3
	l.emit("", output(call("enter")), statement(head), "", output(call("round", l.counted(item))))
	l.emit(assign(item)...)
	b.after = []string{output(call("leave"))}
}

// forgetBetweenRounds has each round of a loop start with the variables as they were before the loop.
// The library would carry them over from the round before.
func (l *lowering) forgetBetweenRounds(b *block) {
	names := slices.Compact(slices.Sorted(slices.Values(b.assigned)))
	if len(names) == 0 {
		return
	}
	var save, restore strings.Builder
	for _, name := range names {
		saved := l.fresh("saved") + "_" + name
		save.WriteString(assignment(saved, name))
		restore.WriteString(assignment(name, saved))
	}
	cost := output(l.count(len(names)))
	l.tags[b.beforeLoop], l.tags[b.inLoop] = cost+save.String(), cost+restore.String()
}

func (l *lowering) set(e *expressions) {
	var assign func(x string) []string
	if e.peek(1).is(".") {
		namespace := e.variable()
		e.expect(".")
		attribute := quote(e.word())
		assign = func(x string) []string { return []string{output(call("assign", namespace, attribute, x))} }
	} else {
		var names []string
		names, assign = l.targets(e)
		for _, name := range names {
			l.assigns(name)
		}
	}
	if e.accept("=") {
		l.emit(assign(l.counted(e.tuple(e.expression)))...)
		return
	}
	b, text := l.capture("set")
	b.after = assign(l.counted(e.filters(text)))
}

// capture begins a block whose text is kept and not written. It makes the block a macro, and returns the call of that.
func (l *lowering) capture(keyword string) (b *block, text string) {
	name := l.fresh("block")
	l.emit(statement("macro " + name + "()"))
	return l.begin(keyword), call("call", name, quote(keyword))
}

// macro takes the parameters after their opening bracket. Defaults are set in the body,
// because the library would cut the list of parameters at a comma within a default.
func (l *lowering) macro(keyword, name string, e *expressions) *block {
	body := []string{output(l.count(l.steps))}
	parameters := e.until(")", func() string {
		parameter := e.variable()
		if !e.accept("=") {
			return parameter
		}
		body = append(body, statement("if "+call("isMissing", parameter)), assignment(parameter, e.expression()), statement("endif"))
		return parameter + "=" + reserved + "isMissing"
	})
	l.emit(output(l.count(1)), statement("macro "+name+"("+strings.Join(parameters, ", ")+")"))
	l.emit(body...)
	return l.begin(keyword)
}

// callBlock makes the block a macro, and passes it as the argument named caller.
func (l *lowering) callBlock(e *expressions) {
	name := l.fresh("caller")
	if !e.accept("(") {
		e.tokens = slices.Insert(e.tokens, 0, token{kind: symbolToken, text: ")"})
	}
	b := l.macro("call", name, e)
	function := e.variable()
	e.expect("(")
	args := append([]string{function, quote(function)}, e.until(")", e.argument)...)
	b.after = []string{output(call("write", l.counted(call("call", append(args, "caller="+name)...))))}
}
