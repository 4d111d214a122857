package magics

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/profiler/document"
)

// standalone lists the magics whose reports need only the runtime, so that a front end with no Go session has them too.
var standalone = []string{"%who", "%hbm", "%graph", "%mesh", "%hlo", "%profile", "%advise", "%cache", "%layout"}

// Read returns the report of such a magic, given the rest of its line, and whether that asks for JSON.
// A report that comes with an error is to be shown before it.
func Read(ctx context.Context, name, text string) (report document.Report, asJSON bool, err error) {
	row, _ := lookUp(name)
	if !slices.Contains(standalone, name) {
		return nil, false, fmt.Errorf("there is no report %q; choose among %s", name, strings.Join(standalone, ", "))
	}
	words, asJSON := splitArguments(text)
	argument := strings.Join(words, " ")
	if argument != "" && row.argument == "" || strings.HasPrefix(argument, "-") && !row.flags {
		return nil, asJSON, fmt.Errorf("%q is not understood; the form is %s", argument, row.usage())
	}
	report, err = row.read(nil, ctx, argument)
	return report, asJSON, err
}
