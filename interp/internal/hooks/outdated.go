package hooks

import (
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// UnlessOutdated returns code that calls f, unless f would use something that a later cell has
// replaced. That ends the goroutine, in a way that nothing can recover and so hide. With nil
// dependencies it returns f.
func (rt *Runtime) UnlessOutdated(d *check.Dependencies, f reify.Callable) reify.Callable {
	if d == nil {
		return f
	}
	madeIn := d.LatestCell()
	return func(args values) values {
		if d.Outdated() {
			rt.refuseOutdated(d, madeIn)
		}
		return f(args)
	}
}

func (rt *Runtime) refuseOutdated(d *check.Dependencies, madeIn string) {
	rt.Types.Lock()
	message := d.Explain(madeIn)
	rt.Types.Unlock()
	if message != "" {
		rt.within(func(t *Thread) { t.end(Panic{Kind: Fatal, Message: message}) })
	}
}
