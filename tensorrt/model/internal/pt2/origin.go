package pt2

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/source"
)

// moduleOf reads a stack of calls, "key,path,class;key,path,class". It returns the innermost one's path,
// and the types along that, as event.Site has them.
func moduleOf(stack string) (path, types string) {
	for call := range strings.SplitSeq(stack, ";") {
		fields := strings.Split(call, ",")
		if len(fields) < 3 || strings.HasPrefix(fields[len(fields)-2], "_empty_nn_module_stack") {
			path, types = "", ""
			continue
		}
		// A module that is called again has "@1" after its path.
		inner, _, _ := strings.Cut(fields[len(fields)-2], "@")
		class := fields[len(fields)-1]
		inner, class = printable(inner), printable(class[strings.LastIndexByte(class, '.')+1:])
		path, types = inner, event.ModuleTypes(inner, class, path, types)
	}
	return path, types
}

// origins collects the lines of Python that nodes come from.
type origins struct {
	// units gives each file a short name. That is never a whole path, which a view might open.
	units map[string]string
	taken map[string]bool
	lines map[source.Pos]string
}

func newOrigins() *origins {
	return &origins{map[string]string{}, map[string]bool{}, map[source.Pos]string{}}
}

var frame = regexp.MustCompile(`^\s*File "(.+)", line (\d{1,7}), in `)

// line returns a traceback's innermost line that is the model's and not PyTorch's, or
// failing that its innermost.
func (o *origins) line(trace string) source.Pos {
	lines := strings.Split(trace, "\n")
	var file, number, text string
	for i, line := range slices.Backward(lines) {
		if !strings.Contains(line, `File "`) {
			continue
		}
		m := frame.FindStringSubmatch(line)
		if m == nil || strings.HasPrefix(m[1], "<eval_with_key>") {
			continue
		}
		path := strings.ReplaceAll(m[1], `\`, "/")
		inTorch := strings.HasPrefix(path, "torch/") || strings.Contains(path, "-packages/torch/")
		if file == "" || !inTorch {
			file, number, text = path, m[2], ""
			if i+1 < len(lines) && !frame.MatchString(lines[i+1]) {
				text = strings.TrimSpace(lines[i+1])
			}
		}
		if !inTorch {
			break
		}
	}
	if file == "" {
		return source.Pos{}
	}
	at := source.Pos{Unit: o.unit(file)}
	at.Line, _ = strconv.Atoi(number)
	o.lines[at] = printable(text)
	return at
}

func (o *origins) unit(file string) string {
	if unit, known := o.units[file]; known {
		return unit
	}
	parts := strings.FieldsFunc(printable(file[max(0, len(file)-250):]), func(r rune) bool { return r == '/' || r == ':' })
	unit := ""
	for _, part := range slices.Backward(parts) {
		unit = strings.TrimSuffix(part+"/"+unit, "/")
		if !o.taken[unit] {
			break
		}
	}
	o.units[file], o.taken[unit] = unit, true
	return unit
}
