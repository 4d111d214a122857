package pt2

import "testing"

func TestAModuleHasTheClassesAlongItsPath(t *testing.T) {
	const stack = "L__self__,,__main__.Net;L__self__blocks.1,blocks.1,__main__.Block;L__self__blocks.1.up@1,blocks.1.up@1,torch.nn.modules.linear.Linear"
	if path, types := moduleOf(stack); path != "blocks.1.up" || types != ".Block.Linear" {
		t.Errorf("the path is %q, and the types %q", path, types)
	}
	for _, stack := range []string{"", "L__self__,,__main__.Net", "a,_empty_nn_module_stack_from_metadata_hook,b"} {
		if path, types := moduleOf(stack); path != "" || types != "" {
			t.Errorf("%q gives the path %q, and the types %q", stack, path, types)
		}
	}
}
