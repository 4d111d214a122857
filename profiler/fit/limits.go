package fit

// This file searches for the largest batch and the smallest slice, with all else as it was asked.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// byGroup returns the question that was asked with a batch for each group of devices, and none for all.
func (s *study) byGroup() Question {
	return s.asked.with(func(q *Question) {
		_ = q.followGlobalBatch() // which the first trial has checked
		q.GlobalBatch = 0
	})
}

func (s *study) findLargestBatch(r *profiler.Fit) {
	least, most, err := s.sizes.batches()
	if err != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("There is no largest batch: %v.", err))
		return
	}
	q := s.byGroup()
	_, isBuilt := s.subject.(*languageModel)
	isOurs := isBuilt || most == MaxSize
	least, most = (least+q.groups()-1)/q.groups(), max(most/q.groups(), 1)
	found := largest(point{size: s.sizes.shape(&q)[0], peak: r.PeakBytes}, least, most, s.capacity, func(batch int) (int64, error) {
		q.Batch = batch
		return s.peak(q)
	})
	r.LargestBatch = &found
	if found.Value == most && isOurs {
		found.Stopped = "no larger one is tried"
	} else if found.Value == most {
		found.Stopped = "the export allows no more; export it again with a wider Dim"
	}
}

// The most devices that the search for a slice tries: in all, and under tp.
const mostDevices, mostTP = 1 << 14, 64

// sliceSizes lists the devices of the chip's slices that are on offer. If none is known to be, it has the powers of two.
func (s *study) sliceSizes() (sizes []int) {
	for _, offer := range s.asked.chip().Offers() {
		sizes = append(sizes, offer.Torus.Devices())
	}
	for n := 1; len(s.asked.chip().Offers()) == 0 && n <= mostDevices; n *= 2 {
		sizes = append(sizes, n)
	}
	return sizes
}

// onSlices returns the question on slices of another size, and whether its mesh and its batch can be laid on those.
// A mesh that was given grows along fsdp, or else along its innermost axis.
func (s *study) onSlices(size int) (Question, bool) {
	devices := size * s.asked.slices()
	q := s.asked.with(func(q *Question) {
		q.Settings["devices"] = strconv.Itoa(devices)
		if m := q.mesh(); len(q.Mesh) > 0 && len(m) > 0 {
			grown := m[len(m)-1]
			if m.size(fsdpAxis) > 1 {
				grown = m[m.index(fsdpAxis)]
			}
			m[m.index(grown.Name)].Size = max(devices/(m.devices()/grown.Size), 1)
			q.Mesh = m
		} else {
			q.Mesh = nil
		}
	})
	// With more devices than heads, attention is gathered, and the peak rises again.
	if m, isBuilt := s.subject.(*languageModel); isBuilt && devices != s.asked.devices() && q.mesh().size(tpAxis) > max(m.config.Heads, s.asked.TP) {
		return q, false
	}
	probe := q
	return q, devices <= mostDevices && q.mesh().size(tpAxis) <= max(mostTP, q.TP) && q.checkMesh() == nil && probe.followGlobalBatch() == nil
}

// findSmallestSlice keeps whichever batch was given: that of each group of devices, or that of all.
func (s *study) findSmallestSlice(r *profiler.Fit) {
	var questions []Question
	for _, size := range s.sliceSizes() {
		if q, ok := s.onSlices(size); ok {
			questions = append(questions, q)
		}
	}
	isReplicated := s.asked.strategy() == "ddp" && s.asked.GlobalBatch == 0
	if isReplicated { // so that more devices hold no less
		questions = questions[:min(len(questions), 1)]
	}
	peaks, failures := make([]int64, len(questions)), make([]error, len(questions))
	fitsOrFails := func(i int) bool { // since more devices would only fail again
		if questions[i].devices() == s.asked.devices() {
			peaks[i] = r.PeakBytes
		} else if peaks[i] == 0 && failures[i] == nil {
			peaks[i], failures[i] = s.peak(questions[i])
		}
		return failures[i] != nil || peaks[i] <= s.capacity
	}
	firstWith := func(devices int) int {
		i, _ := slices.BinarySearchFunc(questions, devices, func(q Question, n int) int { return cmp.Compare(q.devices(), n) })
		return i
	}
	likely, hasRoom := s.likelyDevices(r)
	if many := min(firstWith(manyDevices), len(questions)-1); !hasRoom && s.asked.Train && s.asked.GlobalBatch == 0 && many >= 0 && !fitsOrFails(many) && peaks[many] > 2*s.capacity {
		questions = questions[many : many+1]
		peaks, failures = peaks[many:], failures[many:]
	}
	at := firstThat(firstWith(likely), len(questions), fitsOrFails)
	switch {
	case len(questions) == 0:
		r.Notes = append(r.Notes, "No slice that is on offer has a size for that mesh and batch.")
	case at < len(questions) && failures[at] == nil:
		r.SmallestSlice = new(questions[at].spread())
		r.SmallestSlice.PeakBytes, r.SmallestSlice.Command = peaks[at], s.command(questions[at])
	case at < len(questions):
		r.Notes = append(r.Notes, fmt.Sprintf("No slice was found that fits. On %d devices, %v.", questions[at].devices(), failures[at]))
	case isReplicated:
		r.Notes = append(r.Notes, "No slice fits under ddp, which gives each device the whole model. --strategy fsdp shares it out.")
	default:
		last := questions[at-1]
		r.Notes = append(r.Notes, fmt.Sprintf("No slice was found that fits under %s: each of %s would still need %s.",
			cmp.Or(last.strategy(), "that mesh"), units.Count(last.devices(), "device"), units.Bytes(peaks[at-1])))
	}
}

// manyDevices share out a model's own tensors so far that more would not halve a peak.
const manyDevices = 2048

// likelyDevices is where the search for a slice begins: at as many as would hold the model's own tensors.
// It also reports whether the other tensors leave any room for those.
func (s *study) likelyDevices(r *profiler.Fit) (devices int, hasRoom bool) {
	var state float64
	for _, u := range r.Kinds {
		if u.Kind == "parameter" || u.Kind == "gradient" || u.Kind == "optimiser state" || u.Kind == "KV cache" {
			state += float64(u.UnpaddedBytes)
		}
	}
	room := float64(s.capacity-r.PeakBytes) + state
	return int(min(state*float64(s.asked.devices())/max(room, float64(s.capacity)/4), mostDevices)) + 1, room > 0
}
