package event

// A kernel that takes its steps from a table costs more in some launches than in others. A log adds up the rows
// that they take, and a Snapshot's executables have the mean. So a tally's count times its cost is still the total.

import "github.com/gotpu/gotpu/internal/ir"

// TableLaunch is one launch of a program that has such kernels.
type TableLaunch struct {
	program *Program
	// taken has the rows that each of them took.
	taken []float64
}

// Program returns the one that was launched, with an executable that has this launch's rows. It is nil for the zero value.
func (t TableLaunch) Program() *Program {
	if t.program == nil {
		return nil
	}
	p := *t.program
	p.Executable = p.Executable.WithTaken(t.taken)
	return &p
}

// CountRows notes the rows of tables that a launch with these scalars takes.
func (l *Log) CountRows(t *Timer, scalars []ir.Number) {
	if len(t.tabled) == 0 && t.Program != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.Program == nil { // The log had no room for it, and an older launch must not be taken for it.
		l.lastWithTables = TableLaunch{}
		return
	}
	l.lastWithTables = TableLaunch{program: t.Program, taken: rowsTaken(t.Executable, t.tabled, scalars)}
	for i, rows := range l.lastWithTables.taken {
		t.rows[i] += rows
	}
}

func rowsTaken(x *ir.Executable, tabled []int, scalars []ir.Number) []float64 {
	taken := make([]float64, len(tabled))
	for i, k := range tabled {
		taken[i] = float64(x.Kernels[k].Stages[0].Loop.RowsTaken(scalars))
	}
	return taken
}

// LastWithTables returns the newest such launch.
func (l *Log) LastWithTables() TableLaunch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastWithTables
}

// meanProgram returns the timer's program, with the mean of its launches' rows.
func (t *Timer) meanProgram() *Program {
	if len(t.tabled) == 0 {
		return t.Program
	}
	mean := make([]float64, len(t.rows))
	for i, total := range t.rows {
		mean[i] = total / float64(max(t.Count, 1))
	}
	return TableLaunch{program: t.Program, taken: mean}.Program()
}
