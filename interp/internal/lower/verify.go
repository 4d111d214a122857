package lower

import (
	"fmt"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// check panics if a function is malformed after the pass with this index.
func check(f *code.Func, twin Twins, after int) {
	placed := places(f.Body)
	for _, in := range f.Body {
		fail := func(problem string) {
			panic(fmt.Sprintf("after the pass %q, %s at %v %s", passes[after].name, in.Op, in.Pos, problem))
		}
		if _, ok := placed[in.Label]; in.Label != nil && !ok {
			fail("jumps out of its function")
		}
		if in.Op == code.Iterate || after > 0 && (in.Op == code.Declare || in.Op == code.Renew) {
			fail("is still there")
		}
		for v := range variables(in) {
			if after > 0 && v.Owner != f {
				fail("reads another function's variable")
			}
		}
		switch last := len(in.In) - 1; {
		case in.Op == code.Addr && after > 0 && !code.Indirect(in.In[0].Type(), in.Path):
			fail("takes the address of a slot")
		case in.Op == code.Move && twin(in.Out[0].T) != twin(in.In[0].Type()),
			in.Op == code.Store && twin(in.Path[len(in.Path)-1].T) != twin(in.In[last].Type()),
			in.Op == code.Load && twin(in.Path[len(in.Path)-1].T) != twin(in.Out[0].T):
			fail("mixes types")
		case in.Op == code.Call:
			for i, arg := range in.In[1:] {
				if twin(in.In[0].Type()).In(i) != twin(arg.Type()) {
					fail("passes the wrong type")
				}
			}
		}
	}
}
