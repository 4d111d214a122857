package browse

import (
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/interp"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

type discard struct{}

func (discard) Stream(string, string)                {}
func (discard) Display(string, display.Bundle, bool) {}
func (discard) Result(display.Bundle)                {}
func (discard) Screen() display.Screen               { return display.File }

const awkward = `scalar, empty, vector, deep := tensor.Ones(), tensor.Ones(0, 3), tensor.Arange(500), tensor.Ones(2, 0, 2, 2)
named := map[string]*tensor.Tensor{"世界\x1b[2J": tensor.Ones(2, 3, 70, 70).Div(0)}
tensor.Ones(1 << 34).Sum().Item() // ` + "\x1b[2J"

// Every page and row is opened, on each size of screen.
func TestEveryViewFitsItsScreenAndStaysText(t *testing.T) {
	for _, c := range []struct{ backend, cell, want string }{
		{"emulated", "", "No cell has launched anything"},
		{"emulated", awkward, "499  499"},
		{"dry", awkward, "Out of HBM at [1]:3 on dry v6e"},
	} {
		s, err := interp.New(interp.Options{Settings: map[string]string{"backend": c.backend}})
		if err != nil {
			t.Fatal(err)
		}
		_ = s.Execute(t.Context(), "[1]", c.cell, discard{})
		var seen strings.Builder
		for _, size := range []tea.WindowSizeMsg{{Width: 1, Height: 1}, {Width: 20, Height: 7}, {Width: 200, Height: 90}} {
			m := &model{cancel: func() {}}
			press := func(keys string) {
				for _, key := range strings.Fields(keys) {
					m.press(key, "")
					for _, cmd := m.Update(size); cmd != nil; {
						_, cmd = m.Update(cmd())
					}
					rows := strings.Split(m.View().Content, "\n")
					for _, row := range rows {
						seen.WriteString(row)
						if termtext.Width(row) > size.Width || len(rows) != size.Height || strings.Contains(row, "\x1b") {
							t.Fatalf("%s on %v: %q", key, size, rows)
						}
					}
				}
			}
			for tab := range tabs {
				m.open(Tab(tab))
				for range m.pages {
					press(strings.Repeat("enter end ] [ [ pgup home space backspace down ", 6) + "s right")
				}
			}
		}
		s.Close()
		if !strings.Contains(seen.String(), c.want) {
			t.Errorf("%s: %q is never shown", c.backend, c.want)
		}
	}
}

func TestANarrowScreenNamesTheChosenPage(t *testing.T) {
	m := &model{tab: Cache, page: 2}
	m.pages, _ = cachePages()
	for width, want := range map[int]string{80: "← memory  misses [folders]→", 60: "← misses [folders]→", 50: "←[folders]→"} {
		m.width = width
		if bar := m.tabBar(); !strings.HasSuffix(bar, want) || termtext.Width(bar) > width {
			t.Errorf("in %d columns: %q", width, bar)
		}
	}
}
