package xla

// A launch takes its scalars in a few vectors. Most launches repeat earlier ones, so the vectors stay
// on the device, and only new values cost a transfer. No module offers to donate them.

import (
	"sync"

	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/ir"
)

// Past either limit, all the vectors are dropped.
const (
	maxVectors     = 1024
	maxVectorBytes = 1 << 20
)

// keptVectors counts those of the whole process. Its lock makes that agree with the count of all buffers.
var keptVectors struct {
	sync.Mutex
	count int64
}

type vectors struct {
	client *pjrt.Client
	kept   map[vectorKey]pjrt.Buffer
	bytes  int
}

type vectorKey struct {
	device int
	dtype  ir.DType
	data   string
}

// on returns a vector on a device, which lasts until the next call of trim.
func (v *vectors) on(d pjrt.Device, t ir.Type, data []byte) (pjrt.Buffer, error) {
	if handle, found := v.kept[vectorKey{device: d.ID, dtype: t.DType, data: string(data)}]; found {
		return handle, nil
	}
	keptVectors.Lock()
	defer keptVectors.Unlock()
	handle, err := v.client.FromHostAtOnce(d, t, data)
	if err != nil {
		return 0, explain(err)
	}
	v.kept[vectorKey{device: d.ID, dtype: t.DType, data: string(data)}] = handle
	v.bytes += len(data)
	keptVectors.count++
	return handle, nil
}

func (v *vectors) trim() {
	if len(v.kept) > maxVectors || v.bytes > maxVectorBytes {
		v.drop()
	}
}

func (v *vectors) drop() {
	keptVectors.Lock()
	defer keptVectors.Unlock()
	for _, handle := range v.kept {
		v.client.Destroy(handle)
		keptVectors.count--
	}
	clear(v.kept)
	v.bytes = 0
}
