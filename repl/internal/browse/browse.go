// Package browse shows the documents of reports on the whole of a terminal: tensors, graph, HBM and
// cache. It reads them, and changes nothing.
package browse

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/repl/internal/style"
)

// A Tab is one of the browsers.
type Tab int

// The tabs, in the order that they are shown.
const (
	Tensors Tab = iota
	Graph
	HBM
	Cache
)

// A page is one of a tab's reports, which is read when it is shown.
type page struct {
	name string
	read func() view
}

var tabs = [...]struct {
	name string
	// pages also says which to begin with.
	pages func() (all []page, first int)
}{
	Tensors: {name: "Tensors", pages: tensorPages},
	Graph:   {name: "Graph", pages: graphPages},
	HBM:     {name: "HBM", pages: memoryPages},
	Cache:   {name: "Cache", pages: cachePages},
}

// A view fills the screen between the tabs and the keys.
type view interface {
	// press reports whether the key was its own. It may open another view over itself.
	press(key, text string) (opened view, taken bool)
	draw(width, height int, p style.Painter) []string
	keys() string
	// wanted returns work that may be slow and has not been asked for yet, or nil. What that
	// returns is called with the model's goroutine, unless other work has been asked for since.
	wanted(width, height int) func(context.Context) func()
}

type model struct {
	paint         style.Painter
	width, height int
	tab           Tab
	pages         []page
	page          int
	// stack has the page's view, and those that are opened over it.
	stack  []view
	cancel context.CancelFunc
}

// Run shows a tab until the user leaves, and then puts the screen back as it was.
func Run(tab Tab, in, out *os.File) error {
	m := &model{paint: style.For(out), width: 80, height: 24, cancel: func() {}}
	m.open(tab)
	_, err := tea.NewProgram(m, tea.WithoutSignalHandler(), tea.WithInput(in), tea.WithOutput(out)).Run()
	m.cancel()
	return err
}

func (m *model) open(tab Tab) {
	m.tab = (tab + Tab(len(tabs))) % Tab(len(tabs))
	m.pages, m.page = tabs[m.tab].pages()
	m.turn(0)
}

func (m *model) turn(step int) {
	m.page = (m.page + step + len(m.pages)) % len(m.pages)
	m.stack = []view{m.pages[m.page].read()}
}

func (m *model) top() view { return m.stack[len(m.stack)-1] }

// room is the rows that a view has.
func (m *model) room() int { return max(m.height-3, 1) }

func (m *model) Init() tea.Cmd { return nil }

// done is what slow work has come to.
type done struct {
	ctx   context.Context
	apply func()
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		if msg.Width > 0 && msg.Height > 0 {
			m.width, m.height = msg.Width, msg.Height
		}
	case tea.KeyPressMsg:
		if m.press(msg.String(), msg.Text) {
			return m, tea.Quit
		}
	case done:
		if msg.ctx.Err() == nil {
			msg.apply()
		}
	}
	work := m.top().wanted(m.width, m.room())
	if work == nil {
		return m, nil
	}
	m.cancel()
	ctx, cancel := context.WithCancel(context.Background())
	m.cancel = cancel
	return m, func() tea.Msg { return done{ctx: ctx, apply: work(ctx)} }
}

func (m *model) press(key, text string) (leave bool) {
	opened, taken := m.top().press(key, text)
	if opened != nil {
		m.stack = append(m.stack, opened)
	}
	if taken {
		return false
	}
	switch key {
	case "q", "ctrl+c", "ctrl+d", "ctrl+o":
		return true
	case "esc", "backspace":
		if len(m.stack) == 1 {
			return key == "esc"
		}
		m.stack = m.stack[:len(m.stack)-1]
	case "tab":
		m.open(m.tab + 1)
	case "shift+tab", "alt+tab":
		m.open(m.tab - 1)
	case "right", "l":
		m.turn(1)
	case "left", "h":
		m.turn(-1)
	case "r":
		m.turn(0)
	}
	if i := slices.Index([]string{"1", "2", "3", "4", "f2", "f3", "f4", "f5"}, key); i >= 0 {
		m.open(Tab(i))
	}
	return false
}

// label brackets the one that is chosen, for terminals with no colour.
func (m *model) label(name string, chosen bool, s style.Style) string {
	if chosen {
		return m.paint.Paint(s, "["+style.Inert(name)+"]")
	}
	return " " + style.Inert(name) + " "
}

// tabBar names the tabs, and as many of the pages around the chosen one as fit, up to three.
func (m *model) tabBar() (bar string) {
	names := ""
	for i, tab := range tabs {
		names += m.label(fmt.Sprint(i+1, " ", tab.name), Tab(i) == m.tab, style.Selected)
	}
	if len(m.pages) < 2 {
		return names
	}
	for count := min(len(m.pages), 3); count > 0; count-- {
		first := max(min(m.page-count/2, len(m.pages)-count), 0)
		bar = names + "  ←"
		for i := first; i < first+count; i++ {
			bar += m.label(m.pages[i].name, i == m.page, style.Accent)
		}
		bar += "→"
		if termtext.Width(bar) <= m.width {
			break
		}
	}
	return bar
}

func (m *model) View() tea.View {
	body := m.top().draw(m.width, m.room(), m.paint)
	rows := append([]string{m.tabBar(), ""}, body[:min(len(body), m.room())]...)
	rows = append(rows, make([]string, m.room()+2-len(rows))...)
	keys := "q leaves · Tab next · "
	if len(m.stack) > 1 {
		keys = "q leaves · Esc back · "
	}
	rows = append(rows, m.paint.Paint(style.Faint, keys+m.top().keys()))
	for i, row := range rows {
		rows[i] = termtext.Cut(row, m.width)
	}
	v := tea.NewView(strings.Join(rows[:min(len(rows), m.height)], "\n"))
	v.AltScreen = true
	return v
}
