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

// shortest returns a question that settles to the same verdict. A slice that is on offer goes by its name.
func shortest(q Question) Question {
	return verdictAlone(q).with(func(q *Question) {
		if name := q.spread().Slice; name != "" && q.devices() > 1 {
			q.Settings["chip"] = name
			delete(q.Settings, "devices")
		} else if len(q.Mesh) > 0 || q.devices() == 1 {
			delete(q.Settings, "devices")
		}
	})
}

// shellCommand writes a settled question for a POSIX shell.
func shellCommand(q Question) string {
	words := []string{"gotpu", "fit"}
	q = shortest(q)
	for _, arg := range q.Args() {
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
