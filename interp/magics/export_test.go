package magics

import (
	"context"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/profiler/document"
)

// ReadLine returns the report that a magic's line would show. Only %inspect needs the session.
func ReadLine(ctx context.Context, line string) (document.Report, error) {
	name, argument, _ := strings.Cut(line, " ")
	row, _ := lookUp(name)
	if row.read == nil {
		return nil, fmt.Errorf("%s is not a report", name)
	}
	return row.read(New(nil), ctx, argument)
}
