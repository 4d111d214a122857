package interp

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/profiler"
)

// readHLO narrows the report to the executables whose keys begin with key.
func readHLO(_ *Session, _ context.Context, key string) (any, error) {
	r := profiler.ReadHLO()
	if r.Modules = slices.DeleteFunc(r.Modules, func(m profiler.Module) bool { return !strings.HasPrefix(m.Key, key) }); key != "" && len(r.Modules) == 0 {
		return nil, fmt.Errorf("the last cell that ran ops has no executable whose key begins with %q; %%graph lists them", key)
	}
	return r, nil
}
