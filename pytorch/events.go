package pytorch

import (
	"time"

	"github.com/gotpu/gotpu/dispatch"
)

// events has the marks of torch.tpu.Event, by the numbers that Python gives them.
type events struct {
	marks map[int64]*dispatch.Mark
	// start is what their times are measured from.
	start time.Time
}

func init() {
	handle("record_event", func(s *Server, number int64) any {
		all := stateOf[events](s)
		if all.marks == nil {
			*all = events{marks: map[int64]*dispatch.Mark{}, start: time.Now()}
		}
		all.marks[number] = dispatch.CurrentStream().Mark("Event.record")
		return nil
	})
	handle("free_event", func(s *Server, number int64) any {
		delete(stateOf[events](s).marks, number)
		return nil
	})
	handle("query_event", func(s *Server, number int64) any {
		return stateOf[events](s).marks[number].Reached("Event.query")
	})
	handle("wait_event", func(s *Server, number int64) any {
		all := stateOf[events](s)
		return all.marks[number].Wait("Event.synchronize").Sub(all.start).Seconds()
	})
	handle("query_stream", func(*Server, struct{}) any { return dispatch.CurrentStream().Idle("Stream.query") })
}
