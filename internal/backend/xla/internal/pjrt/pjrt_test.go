//go:build xla

package pjrt

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func plugin() *Plugin { return must(Load(os.Getenv("GOTPU_PJRT_PLUGIN"))) }

const double = `func.func @main(%x: tensor<2x3xf32> {tf.aliasing_output = 0 : i32}) -> tensor<2x3xf32> {
	%y = stablehlo.add %x, %x : tensor<2x3xf32>
	return %y : tensor<2x3xf32>
}`

func send(c *Client, d Device) Buffer {
	data := make([]byte, 24)
	copy(ir.As[float32](data), []float32{1, 2, 3, 4, 5, 6})
	b, done, err := c.FromHost(d, ir.Type{DType: ir.Float32, Dims: []int{2, 3}}, data)
	return must(b, errors.Join(err, done.Await()))
}

// last returns a buffer's last element.
func last(c *Client, b Buffer) (float32, error) {
	data := make([]byte, 24)
	done, err := c.ToHost(b, 2, data)
	if err == nil {
		err = done.Await()
	}
	return ir.As[float32](data)[5], err
}

func run(x *Executable, d Device, in Buffer, kept ...int) Buffer {
	out, done, err := x.Execute(d, [][]Buffer{{in}}, kept)
	return must(must(out, err)[0][0], done.Await())
}

func TestOneExecutableOnSeveralDevices(t *testing.T) {
	c, before := must(plugin().NewClient(map[string]any{"cpu_device_count": 3})), LiveBuffers()
	saved := must(must(c.Compile([]byte(double), Options{Portable: true})).Serialize())
	x, b := must(c.Deserialize(saved, Options{Portable: true})), send(c, c.Devices[0])
	for i, d := range c.Devices {
		if i > 0 {
			moved := must(c.Copy(b, d))
			c.Destroy(b)
			b = moved
		}
		doubled := run(x, d, b)
		c.Destroy(b)
		b = doubled
	}
	if got := must(last(c, b)); len(c.Devices) != 3 || got != 48 {
		t.Errorf("%d devices gave %v", len(c.Devices), got)
	}
	c.Destroy(b)
	if LiveBuffers() != before {
		t.Errorf("%d buffers are left", LiveBuffers()-before)
	}
	if m, costs := must(x.Memory()), must(x.Costs()); m.Arguments != 24 || m.Aliased != 24 || costs["flops"] != 6 {
		t.Errorf("XLA's analysis is %+v, %v", m, costs)
	}
}

func TestAnInputIsDonatedUnlessItIsKept(t *testing.T) {
	c := must(plugin().NewClient(nil))
	x, b := must(c.Compile([]byte(double), Options{})), send(c, c.Devices[0])
	if got := must(last(c, run(x, c.Devices[0], b, 0))); got != 12 || must(last(c, b)) != 6 {
		t.Errorf("got %v, or the input has changed", got)
	}
	run(x, c.Devices[0], b)
	if _, err := last(c, b); err == nil {
		t.Error("the input can still be read")
	}
}

func TestErrorsHaveThePluginsWords(t *testing.T) {
	c := must(plugin().NewClient(nil))
	var refusal *Error
	if _, err := c.Compile([]byte(strings.Replace(double, "stablehlo.add", "stablehlo.nonsense", 1)), Options{}); !errors.As(err, &refusal) || !strings.Contains(err.Error(), "nonsense") {
		t.Errorf("got %v", err)
	}
	if _, err := c.MemoryStats(c.Devices[0]); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("the CPU's statistics gave %v", err)
	}
}

// An older plugin's table is the start of this one's.
func TestAShorterTable(t *testing.T) {
	whole := plugin()
	cut := func(functions int, major int32) (*Plugin, error) {
		const words = int(unsafe.Sizeof(api{}) / 8)
		table := slices.Concat(make([]uintptr, words), whole.table)
		a := (*api)(unsafe.Pointer(&table[0]))
		a.size, a.version.major, a.version.minor = uintptr(8*(words+functions)), major, 30
		defer runtime.KeepAlive(table)
		return newPlugin("old", uintptr(unsafe.Pointer(a)))
	}
	c := must(must(cut(int(bufferToHost)+1, 0)).NewClient(nil))
	x := must(c.Compile([]byte(double), Options{}))
	if _, err := x.Memory(); !errors.Is(err, errors.ErrUnsupported) || must(last(c, run(x, c.Devices[0], send(c, c.Devices[0])))) != 12 {
		t.Errorf("got %v", err)
	}
	if _, err := cut(int(bufferToHost), 0); err == nil || !strings.Contains(err.Error(), "0.30 of the PJRT API lacks function 70") {
		t.Errorf("got %v", err)
	}
	if _, err := cut(len(whole.table), 1); err == nil || !strings.Contains(err.Error(), "version 1.30") {
		t.Errorf("got %v", err)
	}
}
