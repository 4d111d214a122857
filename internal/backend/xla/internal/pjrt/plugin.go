// Package pjrt binds the PJRT C API, without cgo. It is written against version 0.81 of
// pjrt_c_api.h. Each call's arguments are a Go struct with the C struct's layout, in which
// a pointer that the plugin owns is a uintptr.
package pjrt

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unsafe"
)

// A slot is a function's place in the plugin's table.
type slot int

const (
	errorDestroy           slot = 0
	errorMessage           slot = 1
	errorGetCode           slot = 2
	pluginInitialize       slot = 3
	eventDestroy           slot = 5
	eventIsReady           slot = 6
	eventAwait             slot = 8
	clientCreate           slot = 10
	clientDestroy          slot = 11
	clientPlatformName     slot = 12
	clientProcess          slot = 13
	clientPlatformVersion  slot = 14
	clientDevices          slot = 15
	clientAddressable      slot = 16
	clientCompile          slot = 20
	bufferFromHost         slot = 22
	descriptionID          slot = 23
	descriptionProcess     slot = 24
	descriptionAttributes  slot = 25
	descriptionKind        slot = 26
	deviceDescription      slot = 29
	deviceMemoryStats      slot = 34
	executableDestroy      slot = 40
	executableNumOutputs   slot = 44
	executableCostAnalysis slot = 46
	executableOptimized    slot = 48
	executableSerialize    slot = 49
	loadedDestroy          slot = 50
	loadedGetExecutable    slot = 51
	loadedExecute          slot = 55
	executableDeserialize  slot = 56
	bufferDestroy          slot = 58
	bufferCopyToDevice     slot = 69
	bufferToHost           slot = 70
	topologyCreate         slot = 82
	topologyDestroy        slot = 83
	topologyPlatformName   slot = 84
	topologyVersion        slot = 85
	topologyDescriptions   slot = 86
	topologyCompile        slot = 89
	clientTopology         slot = 95
	executableMemoryStats  slot = 96
)

// required lists what nothing can run without.
var required = []slot{
	errorDestroy, errorMessage, errorGetCode, pluginInitialize, eventDestroy, eventIsReady, eventAwait, clientCreate, clientPlatformName,
	clientPlatformVersion, clientAddressable, clientCompile, bufferFromHost, descriptionID, descriptionKind, deviceDescription,
	executableDestroy, executableNumOutputs, loadedDestroy, loadedGetExecutable, loadedExecute, bufferDestroy, bufferToHost,
}

// head starts every struct. Its size is how the plugin tells which fields the caller knows.
type head struct{ size, extensions uintptr }

// api is the start of PJRT_Api. The table follows it.
type api struct {
	head
	version struct {
		head
		major, minor int32
	}
}

// Plugin is a library that has been loaded. It is never unloaded.
type Plugin struct {
	Path         string
	Major, Minor int

	table []uintptr
	// profiler is nil unless the plugin has that extension.
	profiler *profilerTable
}

var (
	loading sync.Mutex
	// plugins is by the address of the table, since a library must be initialised once, whatever its names.
	plugins = map[uintptr]*Plugin{}
)

// Load opens and initialises a plugin.
func Load(path string) (*Plugin, error) {
	loading.Lock()
	defer loading.Unlock()
	defer keepSignals()()
	getAPI, err := open(path, "GetPjrtApi")
	if err != nil {
		return nil, err
	}
	address := invoke(getAPI, nil)
	if p := plugins[address]; p != nil {
		return p, nil
	}
	p, err := newPlugin(path, address)
	if err == nil {
		err = call(p, pluginInitialize, &struct{ head }{})
	}
	if err != nil {
		return nil, err
	}
	plugins[address] = p
	return p, nil
}

func newPlugin(path string, address uintptr) (*Plugin, error) {
	const start = unsafe.Sizeof(api{})
	if address == 0 || view[head](address, 1)[0].size < start {
		return nil, errors.New("its GetPjrtApi gives no table of functions")
	}
	a := view[api](address, 1)[0]
	p := &Plugin{Path: path, Major: int(a.version.major), Minor: int(a.version.minor), profiler: findProfiler(a.extensions)}
	if p.Major != 0 {
		return nil, fmt.Errorf("it has version %d.%d of the PJRT API, and gotpu speaks version 0", p.Major, p.Minor)
	}
	// An older plugin's table is shorter.
	p.table = slices.Clone(view[uintptr](address+start, min(a.size-start, 1<<12)/unsafe.Sizeof(address)))
	for _, s := range required {
		if !p.has(s) {
			return nil, fmt.Errorf("its version %d.%d of the PJRT API lacks function %d, which gotpu needs", p.Major, p.Minor, s)
		}
	}
	return p, nil
}

func (p *Plugin) has(s slot) bool { return int(s) < len(p.table) && p.table[s] != 0 }

// view is the plugin's memory, for as long as the header says that it lasts.
func view[T any](address, count uintptr) []T {
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), count)
}

// text is a string that the plugin owns.
type text struct{ data, size uintptr }

func (t text) String() string { return string(view[byte](t.data, t.size)) }

// handles is a list that the plugin owns.
type handles struct{ data, count uintptr }

func (h handles) all() []uintptr { return view[uintptr](h.data, h.count) }

// list is a Go slice as C takes it. Its pointer keeps it alive.
type list[T any] struct {
	data  *T
	count int
}

func listOf[T any](items []T) list[T] {
	return list[T]{data: unsafe.SliceData(items), count: len(items)}
}

// Error is a plugin's refusal. Its Code is one of absl::StatusCode.
type Error struct {
	Code    int
	Message string
}

const (
	codeExhausted     = 8
	codeUnimplemented = 12
)

func (e *Error) Error() string { return e.Message }

// Exhausted reports whether the device was out of memory.
func (e *Error) Exhausted() bool { return e.Code == codeExhausted }

// Is matches errors.ErrUnsupported, if the plugin lacks the call.
func (e *Error) Is(target error) bool {
	return target == errors.ErrUnsupported && e.Code == codeUnimplemented
}

var sizes sync.Map // reflect.Type → uintptr

// sized fills in the size that *args starts with. As in the header, it ends at the last field, before any padding.
func sized[T any](args *T) *T {
	t := reflect.TypeFor[T]()
	size, known := sizes.Load(t)
	if !known {
		last := t.Field(t.NumField() - 1)
		size, _ = sizes.LoadOrStore(t, last.Offset+last.Type.Size())
	}
	*(*uintptr)(unsafe.Pointer(args)) = size.(uintptr)
	return args
}

// call runs a function that returns an error, which it frees.
func call[T any](p *Plugin, s slot, args *T) error {
	if !p.has(s) {
		return &Error{Code: codeUnimplemented, Message: fmt.Sprintf("the plugin lacks function %d of the PJRT API", s)}
	}
	failure := invoke(p.table[s], unsafe.Pointer(sized(args)))
	if failure == 0 {
		return nil
	}
	code := sized(&struct {
		head
		failure uintptr
		code    int32
	}{failure: failure})
	invoke(p.table[errorGetCode], unsafe.Pointer(code))
	defer invoke(p.table[errorDestroy], unsafe.Pointer(sized(&object{handle: failure})))
	return &Error{Code: int(code.code), Message: messageOf(p.table[errorMessage], failure)}
}

// messageOf calls the function that gives an error's text.
func messageOf(function, failure uintptr) string {
	args := sized(&struct {
		head
		failure uintptr
		text    text
	}{failure: failure})
	invoke(function, unsafe.Pointer(args))
	return args.text.String()
}

// object is the arguments of a function that takes only a handle.
type object struct {
	head
	handle uintptr
}

// get runs a function that takes a handle, and gives one thing.
func get[T any](p *Plugin, s slot, handle uintptr) (T, error) {
	args := &struct {
		head
		handle uintptr
		out    T
	}{handle: handle}
	err := call(p, s, args)
	return args.out, err
}

// destroy has no error to give, since its caller could do nothing about one.
func (p *Plugin) destroy(s slot, handle uintptr) { _ = call(p, s, &object{handle: handle}) }
