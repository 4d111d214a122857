package pjrt

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"
)

// Executable is a compiled program, which can run unless its client only compiles. It is destroyed once it is unreachable.
type Executable struct {
	// Outputs counts its results.
	Outputs int

	client            *Client
	loaded, described uintptr
	portable          bool
}

type program struct {
	_      head
	code   list[byte]
	format text
}

var compiles atomic.Int64

// Compiles counts the process's calls of a plugin's compiler.
func Compiles() int64 { return compiles.Load() }

// Compile takes an MLIR module's text or bytecode.
func (c *Client) Compile(module []byte, o Options) (*Executable, error) {
	compiles.Add(1)
	return c.compile(module, o)
}

// Accepts returns the error that Compile would. It is for probing the compiler, so Compiles does not count it.
func (c *Client) Accepts(module []byte, o Options) error {
	_, err := c.compile(module, o)
	return err
}

type source struct {
	_            head
	code, format list[byte]
}

func (c *Client) compile(module []byte, o Options) (*Executable, error) {
	program, options := sized(&source{code: listOf(module), format: listOf([]byte("mlir"))}), listOf(o.encode())
	if c.CompileOnly() {
		return c.compileForTopology(program, options)
	}
	args := &struct {
		head
		client  uintptr
		program *source
		options list[byte]
		loaded  uintptr
	}{client: c.handle, program: program, options: options}
	if err := call(c.Plugin, clientCompile, args); err != nil {
		return nil, err
	}
	return c.adopt(args.loaded, o)
}

func (c *Client) compileForTopology(program *source, options list[byte]) (x *Executable, err error) {
	args := &struct {
		head
		topology   uintptr
		program    *source
		options    list[byte]
		_          uintptr // a client, to tune on
		executable uintptr
	}{topology: c.topology, program: program, options: options}
	if err := call(c.Plugin, topologyCompile, args); err != nil {
		return nil, err
	}
	described := args.executable
	x = &Executable{client: c, described: described}
	runtime.AddCleanup(x, func(p *Plugin) { p.destroy(executableDestroy, described) }, c.Plugin)
	x.Outputs, err = get[int](c.Plugin, executableNumOutputs, described)
	return x, err
}

// Deserialize is optional. The bytes hold machine code, so they must be trusted, and be from this version of the plugin.
func (c *Client) Deserialize(data []byte, o Options) (*Executable, error) {
	if c.CompileOnly() {
		return nil, errors.New("only a device can load an executable")
	}
	args := &struct {
		head
		client uintptr
		data   list[byte]
		loaded uintptr
		_      list[byte] // other options than it was compiled with
	}{client: c.handle, data: listOf(data)}
	if err := call(c.Plugin, executableDeserialize, args); err != nil {
		return nil, err
	}
	return c.adopt(args.loaded, o)
}

func (c *Client) adopt(loaded uintptr, o Options) (*Executable, error) {
	described, err := get[uintptr](c.Plugin, loadedGetExecutable, loaded)
	if err != nil {
		c.destroy(loadedDestroy, loaded)
		return nil, err
	}
	x := &Executable{client: c, loaded: loaded, described: described, portable: o.Portable}
	runtime.AddCleanup(x, func(p *Plugin) {
		p.destroy(executableDestroy, described)
		p.destroy(loadedDestroy, loaded)
	}, c.Plugin)
	x.Outputs, err = get[int](c.Plugin, executableNumOutputs, described)
	return x, err
}

// Execute starts a run, given inputs for each of this process's devices among its partitions, or
// for d. It may take over those that the module offers to donate, except the ones that kept lists.
func (x *Executable) Execute(d Device, inputs [][]Buffer, kept []int) ([][]Buffer, Event, error) {
	type options struct {
		_    head
		_    [4]uintptr // callbacks for send and receive
		_    int32      // the launch's ID
		kept list[int]
		_    [5]uintptr // a context, a source line, and tasks
	}
	// Neither list may be null, even if it is empty.
	lists := make([]*Buffer, 2*len(inputs))
	outputs := make([][]Buffer, len(inputs))
	done := make([]uintptr, len(inputs))
	for i, own := range inputs {
		outputs[i] = make([]Buffer, x.Outputs, x.Outputs+1)
		lists[i], lists[len(inputs)+i] = &append(slices.Clip(own), 0)[0], unsafe.SliceData(outputs[i])
	}
	args := &struct {
		head
		loaded         uintptr
		options        *options
		inputs         **Buffer
		devices, count int
		outputs        **Buffer
		done           *uintptr
		device         uintptr
	}{
		loaded: x.loaded, options: sized(&options{kept: listOf(kept)}), inputs: &lists[0], devices: len(inputs), count: len(inputs[0]),
		outputs: &lists[len(inputs)], done: &done[0],
	}
	if x.portable {
		args.device = d.handle
	}
	if err := call(x.client.Plugin, loadedExecute, args); err != nil {
		return nil, Event{}, err
	}
	live.Add(int64(x.Outputs * len(inputs)))
	return outputs, Event{plugin: x.client.Plugin, handles: done, after: func() { runtime.KeepAlive(x) }}, nil
}

// Serialize is optional.
func (x *Executable) Serialize() ([]byte, error) {
	defer runtime.KeepAlive(x)
	out, err := get[struct {
		data           text
		owner, deleter uintptr
	}](x.client.Plugin, executableSerialize, x.described)
	if err != nil {
		return nil, err
	}
	defer invoke(out.deleter, *(*unsafe.Pointer)(unsafe.Pointer(&out.owner)))
	return bytes.Clone(view[byte](out.data.data, out.data.size)), nil
}

// Optimized is optional. It returns what the compiler made, in the format "hlo" or "hlo_with_config".
func (x *Executable) Optimized() (code []byte, format string, err error) {
	defer runtime.KeepAlive(x)
	p := sized(new(program))
	args := &struct {
		head
		executable uintptr
		program    *program
	}{executable: x.described, program: p}
	if err := call(x.client.Plugin, executableOptimized, args); err != nil { // which gives the size
		return nil, "", err
	}
	code = make([]byte, p.code.count)
	p.code = listOf(code)
	err = call(x.client.Plugin, executableOptimized, args)
	return code, p.format.String(), err
}

// Costs is optional. Its names are the compiler's, such as "flops" and "bytes accessed".
func (x *Executable) Costs() (map[string]float64, error) {
	defer runtime.KeepAlive(x)
	out, err := get[struct{ count, data uintptr }](x.client.Plugin, executableCostAnalysis, x.described)
	return numbers(out.data, out.count), err
}

// Memory is the bytes that a run takes on the device. Aliased is the part of Outputs that is in
// Arguments. Peak includes the arguments, and is 0 if the plugin does not say.
type Memory struct{ Code, Arguments, Outputs, Aliased, Temporaries, Peak int64 }

// Memory is optional.
func (x *Executable) Memory() (Memory, error) {
	defer runtime.KeepAlive(x)
	out, err := get[struct {
		code, arguments, outputs, aliased, temporaries int64
		_                                              [5]int64 // the same of the host
		peak                                           int64
	}](x.client.Plugin, executableMemoryStats, x.described)
	return Memory{Code: out.code, Arguments: out.arguments, Outputs: out.outputs, Aliased: out.aliased, Temporaries: out.temporaries, Peak: out.peak}, err
}
