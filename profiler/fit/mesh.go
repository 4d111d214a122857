package fit

// This file says where a question runs: its chip, its devices, their mesh, and how a batch is shared among them.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
)

// The names of a mesh's axes, by which package dist knows what each does.
const dataAxis, fsdpAxis, expertAxis, contextAxis, tpAxis = "data", "fsdp", "expert", "context", "tp"

// A mesh is a list of axes. One that it leaves out has a size of 1.
type mesh []dist.Axis

func (m mesh) index(name string) int {
	return slices.IndexFunc(m, func(a dist.Axis) bool { return a.Name == name })
}

func (m mesh) size(name string) int {
	if i := m.index(name); i >= 0 {
		return m[i].Size
	}
	return 1
}

func (m mesh) devices() int {
	product := 1
	for _, a := range m {
		product *= a.Size
	}
	return product
}

// compact leaves out the axes that have one device.
func (m mesh) compact() mesh {
	return slices.DeleteFunc(slices.Clone(m), func(a dist.Axis) bool { return a.Size == 1 })
}

// resized gives an axis another size, and puts the axes in their best order.
func (m mesh) resized(name string, size int) (to mesh) {
	for _, role := range dist.Roles() {
		to = append(to, dist.Axis{Name: role, Size: m.size(role)})
	}
	to[to.index(name)].Size = size
	return to.compact()
}

func (m mesh) join(separator string) string {
	var parts []string
	for _, a := range m {
		parts = append(parts, fmt.Sprint(a.Name, "=", a.Size))
	}
	return strings.Join(parts, separator)
}

// strategy names the mesh as --strategy would.
func (m mesh) strategy() string {
	var names []string
	for _, a := range m {
		names = append(names, strings.Replace(a.Name, dataAxis, "ddp", 1))
	}
	return strings.Join(names, "+")
}

// settle gives the question the chip and the count of devices that its flags imply, or else the environment's.
// It returns each device's capacity.
func (q *Question) settle() (capacity int64, err error) {
	if err := cmp.Or(q.followOffer(), q.followTopology()); err != nil {
		return 0, err
	}
	if len(q.Mesh) > 0 && q.Settings["devices"] == "" {
		q.Settings["devices"] = strconv.Itoa(mesh(q.Mesh).devices())
	}
	err = inRuntime(q.Settings, new(counted), func(rt *dispatch.Runtime) error {
		device := profiler.HBMNow()
		q.Settings["chip"], q.Settings["devices"] = device.Chip, strconv.Itoa(dist.Devices())
		capacity = device.CapacityBytes
		return nil
	})
	return capacity, err
}

// followOffer has a named slice, such as v6e-8, give the chip and the devices of each slice.
func (q *Question) followOffer() error {
	name := q.Settings["chip"]
	if !strings.Contains(name, "-") {
		return nil
	}
	offer, err := hbm.ParseOffer(name)
	if err != nil {
		return fmt.Errorf("--chip: %w", err)
	}
	devices := strconv.Itoa(offer.Torus.Devices() * q.slices())
	if given := q.Settings["devices"]; given != "" && given != devices {
		return fmt.Errorf("--devices is %.20s, and --chip %s makes that %s; give one of them", given, name, devices)
	}
	q.Settings["chip"], q.Settings["devices"] = offer.Chip.Name, devices
	return nil
}

// chip and devices are for a question that is settled.
func (q *Question) chip() hbm.Chip { return hbm.Named(q.Settings["chip"]) }

func (q *Question) devices() int {
	n, _ := strconv.Atoi(q.Settings["devices"])
	return n
}

func (q *Question) slices() int { return cmp.Or(q.Slices, 1) }

func (q *Question) strategy() string {
	switch {
	case len(q.Mesh) > 0:
		return q.mesh().strategy()
	case q.Strategy != "":
		return q.Strategy
	case q.TP > 0:
		return "fsdp+tp"
	case q.Train:
		return "fsdp"
	}
	return "tp"
}

// usualTP is the devices that split a layer under fsdp+tp, unless that is given.
const usualTP = 4

// mesh is empty on one device. A strategy is that of each slice, and the slices are replicas.
func (q *Question) mesh() mesh {
	if len(q.Mesh) > 0 {
		return mesh(q.Mesh).compact()
	}
	each := q.devices() / q.slices()
	replicas := mesh{{Name: dataAxis, Size: q.slices()}}
	switch q.strategy() {
	case "ddp":
		return replicas.resized(dataAxis, q.devices())
	case "tp":
		return replicas.resized(tpAxis, each)
	case "fsdp+tp":
		tp := max(min(cmp.Or(q.TP, usualTP), each), 1)
		return replicas.resized(fsdpAxis, each/tp).resized(tpAxis, tp)
	}
	return replicas.resized(fsdpAxis, each)
}

func (q *Question) checkMesh() error {
	m, devices := q.mesh(), q.devices()
	switch {
	case devices%q.slices() != 0:
		return fmt.Errorf("%s cannot lie in %d equal slices; change --devices or --slices", units.Count(devices, "device"), q.Slices)
	case len(q.Mesh) > 0 && m.devices() != devices:
		return fmt.Errorf("--mesh %s has %s, and not %d", mesh(q.Mesh).join(","), units.Count(m.devices(), "device"), devices)
	case m.devices() != devices || devices > 1 && q.TP > devices:
		return fmt.Errorf("%d devices do not make groups of %d; change --devices or --tp", devices/q.slices(), cmp.Or(q.TP, usualTP))
	case q.slices() > 1 && m[0].Size%q.Slices != 0:
		return fmt.Errorf("the outermost axis crosses the %d slices, so its size must be a multiple of that, and it is %s", q.Slices, m[:1].join(""))
	}
	return nil
}

// batchAxes names those along which devices have sequences of their own.
var batchAxes = []string{dataAxis, fsdpAxis, expertAxis}

// groups counts the sets of devices that have sequences of their own.
func (q *Question) groups() int {
	m := q.mesh()
	return m.size(dataAxis) * m.size(fsdpAxis) * m.size(expertAxis)
}

// followGlobalBatch has GlobalBatch give whichever of Batch and Accumulate is missing.
func (q *Question) followGlobalBatch() error {
	if q.GlobalBatch == 0 {
		return nil
	}
	groups := q.groups()
	if q.GlobalBatch%groups != 0 {
		return fmt.Errorf("--global-batch %d is not a multiple of the %d groups of devices that have sequences of their own; change it or the mesh", q.GlobalBatch, groups)
	}
	each := q.GlobalBatch / groups
	if q.Train && q.Accumulate == 0 && q.Batch > 0 && each/q.Batch <= MaxPasses {
		q.Accumulate = max(each/q.Batch, 1)
	}
	if q.Batch == 0 {
		q.Batch = max(each/q.passes(), 1)
	}
	if q.Batch*q.passes() != each {
		return fmt.Errorf("--global-batch %d gives %d to each group of devices, and --batch %d with --accumulate %d makes %d",
			q.GlobalBatch, each, q.Batch, q.passes(), q.Batch*q.passes())
	}
	return nil
}

// spread describes the devices for a report.
func (q *Question) spread() profiler.Spread {
	each := q.devices() / q.slices()
	torus := q.chip().Slice(each)
	r := profiler.Spread{Devices: q.devices(), Chips: ir.Count(torus.Dims) * q.slices(), Topology: torus.Dims, Mesh: q.mesh().join(", ")}
	if offer, ok := q.chip().OfferOf(each); ok {
		r.Slice = offer.Name
	}
	if q.slices() > 1 {
		r.Slices = q.Slices
	}
	if r.Devices > 1 {
		r.Strategy = q.strategy()
	}
	return r
}
