package fit

import (
	"regexp"
	"strings"
)

// verdictAlone returns a settled question without all that its verdict does not need.
func verdictAlone(q Question) Question {
	return q.with(func(q *Question) {
		q.Shapes, q.XLA, q.VerdictOnly = nil, false, true
		delete(q.Settings, "topology")
	})
}

// command writes a settled question for the user to run. A slice that is on offer goes by its name.
func (s *study) command(q Question) string {
	q = verdictAlone(q)
	if name := q.spread().Slice; name != "" && q.devices() > 1 {
		q.Settings["chip"] = name
		delete(q.Settings, "devices")
	} else if len(q.Mesh) > 0 || q.devices() == 1 && s.usualDevices == "1" {
		delete(q.Settings, "devices")
	}
	if s.step != nil { // which trains or does not, whatever is asked
		q.Train = false
	}
	return s.commandOf(q.Args())
}

func magicCommand(args []string) string { return "%fit " + strings.Join(args, " ") }

// shellCommand writes arguments for a POSIX shell.
func shellCommand(args []string) string {
	words := []string{"gotpu", "fit"}
	for _, arg := range args {
		words = append(words, shellWord(arg))
	}
	return strings.Join(words, " ")
}

// plainWord matches what no shell treats specially.
var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./@:+,-][A-Za-z0-9_./@:+,=-]*$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
