package event

import "testing"

func TestModuleName(t *testing.T) {
	const types = "GPT..Block.Linear"
	for _, c := range []struct{ path, types, want string }{
		{path: "net.blocks.3.up", types: types, want: "net.blocks.3.up Linear"},
		{path: "net.blocks.3", types: types, want: "net.blocks.3 Block"},
		{path: "net.blocks", types: types, want: "net.blocks"},
		{path: "net", types: types, want: "net GPT"},
		{path: "", types: types, want: ""},
		{path: "net.0.inner", types: "Sequential.Program", want: "net.0.inner"},
		{path: "net.2", types: "", want: "net.2"},
		{path: "Sequential", types: "Sequential.Linear", want: "Sequential"},
	} {
		if got := ModuleName(c.path, c.types); got != c.want {
			t.Errorf("%q with the types %q is %q, want %q", c.path, c.types, got, c.want)
		}
	}
}

func TestModuleTypes(t *testing.T) {
	for _, c := range []struct{ path, caller, callerTypes, want string }{
		{path: "net", want: "T"},
		{path: "blocks.3", want: ".T"},
		{path: "net.0", caller: "net", callerTypes: "Sequential", want: "Sequential.T"},
		{path: "net.blocks.3", caller: "net", callerTypes: "GPT", want: "GPT..T"},
		{path: "net.blocks.3.up", caller: "net.blocks.3", callerTypes: "GPT..Block", want: "GPT..Block.T"},
		{path: "net.head", caller: "net.blocks.3", callerTypes: "GPT..Block", want: "GPT.T"},
		{path: "net.a.b.c", caller: "net.a.b", callerTypes: "GPT", want: "GPT...T"},
		{path: "other.0", caller: "net.0", callerTypes: "Sequential.Block", want: ".T"},
		{path: "", caller: "net", callerTypes: "GPT", want: ""},
	} {
		if got := ModuleTypes(c.path, "T", c.caller, c.callerTypes); got != c.want {
			t.Errorf("%q called from %q has the types %q, want %q", c.path, c.caller, got, c.want)
		}
	}
}
