package hooks

import (
	"fmt"
	"log"
	"path"
	"sync"
)

// addLogging overrides what writes to a logger, since that may end the process, or name the
// line that called it.
func (rt *Runtime) addLogging(overrides map[string]any) {
	for name, after := range map[string]func(text string){
		"Print": func(string) {}, "Panic": func(text string) { panic(text) }, "Fatal": func(string) { rt.exit(1) },
	} {
		write := func(l *log.Logger, text string) {
			_ = rt.output(l, 1, text)
			after(text)
		}
		for suffix, join := range map[string]func(...any) string{"": rt.sprint, "ln": rt.sprintln} {
			overrides["log."+name+suffix] = func(v ...any) { write(log.Default(), join(v...)) }
			overrides["(*log.Logger)."+name+suffix] = func(l *log.Logger, v ...any) { write(l, join(v...)) }
		}
		overrides["log."+name+"f"] = func(format string, v ...any) { write(log.Default(), rt.sprintf(format, v...)) }
		overrides["(*log.Logger)."+name+"f"] = func(l *log.Logger, format string, v ...any) { write(l, rt.sprintf(format, v...)) }
	}
	overrides["log.Output"] = func(depth int, text string) error { return rt.output(log.Default(), depth, text) }
	overrides["(*log.Logger).Output"] = rt.output
}

// logging stands in for a logger's own lock, when a line is written by another logger.
var logging sync.Mutex

func (rt *Runtime) output(l *log.Logger, depth int, text string) error {
	const located = log.Lshortfile | log.Llongfile
	flags, prefix := l.Flags(), l.Prefix()
	if flags&located == 0 {
		return l.Output(0, text)
	}
	_, file, line, known := rt.caller(depth - 1)
	if flags&log.Lshortfile != 0 {
		file = path.Base(file)
	}
	if !known {
		file = "???"
	}
	if flags&log.Lmsgprefix != 0 {
		prefix, text = "", prefix+text
	}
	logging.Lock()
	defer logging.Unlock()
	return log.New(l.Writer(), prefix, flags&^located).Output(0, fmt.Sprintf("%s:%d: %s", file, line, text))
}
