package event

// AddCollective records an exchange that another transport has made, as a launch of the timer's program.
// It has no buffers, so it is no part of the flow.
func (l *Log) AddCollective(t *Timer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.Program == nil {
		l.totals.Unattributed++
		return
	}
	now := Now()
	t.Count++
	l.launches.add(launchRecord{like: &t.First, program: t.Program, reason: t.First.Reason, start: now, end: now}, MaxLaunches)
	l.totals.Launches++
	l.totals.Ops++
	l.totals.Kernels++
	l.totals.End = max(l.totals.End, now)
}
