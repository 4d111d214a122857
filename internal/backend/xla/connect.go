package xla

// libtpu reads its environment once, as it starts, and a process can open a TPU only once. So the
// process keeps each plugin's clients for good, and remembers what the plugin was told.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
)

// A plan is a request that has been checked, with the plugin that is to serve it.
type plan struct {
	backend.Request
	path string
	file os.FileInfo
	// offline is set if the plugin has no TPU to open, and so nothing to ask the cloud about.
	offline bool
}

func (s Signs) plan(r backend.Request) (p plan, err error) {
	p = plan{Request: r, offline: !s.HasTPU() || r.Topology != ""}
	if r.Topology != "" {
		p.TPU = ""
		p.path, err = s.ForTopology()
	} else {
		p.path, err = s.Explicit()
	}
	if err != nil {
		return p, err
	}
	if chips := max(len(s.Chips), len(s.Files)); p.TPU != "" && chips > 0 {
		if n, _ := strconv.Atoi(p.TPU); n >= chips {
			return p, fmt.Errorf("there is no TPU chip %d: this machine has %d, numbered from 0", n, chips)
		}
	}
	if p.path, err = filepath.Abs(p.path); err != nil { // since the loader looks for a bare name elsewhere
		return p, err
	}
	if p.file, err = os.Stat(p.path); err != nil {
		return p, p.explain(err)
	}
	return p, p.explain(checkLibrary(p.path))
}

// open returns the backend of the first device. The CPU plugin is asked for so many devices, and
// any other must have at least that many.
func (p plan) open() (*Backend, error) {
	client, err := p.connect(0)
	if err == nil && client.Platform == "cpu" && len(client.All) < p.Devices {
		client, err = p.connect(p.Devices)
	}
	if err == nil && len(client.All) < p.Devices {
		err = fmt.Errorf("it has %d devices, and not %d; ask for fewer with %%devices", len(client.All), p.Devices)
	}
	if err != nil {
		return nil, p.explain(err)
	}
	return newPlugin(client, p.file).each[0], nil
}

var (
	errOnlyCompiles = errors.New("this process has loaded libtpu to compile for a topology, so it cannot open a TPU; start another")
	errOtherChips   = errors.New("this process has opened other chips; restart it, and choose with %tpu before the first op")
)

// isBusy matches what libtpu says when another process has its lock file, or a chip.
var isBusy = regexp.MustCompile(`already in use|resource busy|libtpu_lockfile`)

// explain adds the remedy to an error, if there is one.
func (p plan) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, errOnlyCompiles) || errors.Is(err, errOtherChips):
		return err
	case p.Topology != "":
		return fmt.Errorf("the PJRT plugin %s cannot compile for the topology %s: %w", p.path, p.Topology, err)
	case isBusy.MatchString(err.Error()):
		return fmt.Errorf("the TPU is busy: %w\nA chip serves one process. Shut down the other kernel or program, which "+
			"sudo lsof -w /dev/accel* /dev/vfio/* names, and run this again. To share the machine, begin each notebook with "+
			"a chip of its own: %%tpu 0, %%tpu 1 and so on. %%backend emulated needs no device", err)
	}
	return fmt.Errorf("the PJRT plugin %s cannot be used: %w; the backend \"emulated\" needs none", p.path, err)
}

// A connection is what a client was asked for.
type connection struct {
	*pjrt.Plugin
	cpus     int
	topology string
}

var process = struct {
	sync.Mutex
	clients map[connection]*pjrt.Client
	// first has the plan under which each plugin made its first client.
	first map[*pjrt.Plugin]plan
}{clients: map[connection]*pjrt.Client{}, first: map[*pjrt.Plugin]plan{}}

func (p plan) connect(cpus int) (*pjrt.Client, error) {
	process.Lock()
	defer process.Unlock()
	undo := setEnvironment(p.environment())
	client, fresh, err := p.findClient(cpus)
	if !fresh {
		undo()
	}
	return client, err
}

func (p plan) findClient(cpus int) (client *pjrt.Client, fresh bool, err error) {
	loaded, err := pjrt.Load(p.path)
	if err != nil {
		return nil, false, err
	}
	key := connection{Plugin: loaded, cpus: cpus, topology: p.Topology}
	client = process.clients[key]
	first, started := process.first[loaded]
	switch {
	case !started || p.Topology != "":
	case first.Topology != "":
		return nil, false, errOnlyCompiles
	case first.TPU != p.TPU && client != nil && client.Platform == "tpu":
		return nil, false, errOtherChips
	}
	if client != nil {
		return client, false, nil
	}
	switch {
	case p.Topology != "":
		client, err = clientForTopology(loaded, p.Topology)
	case cpus > 0:
		client, err = loaded.NewClient(map[string]any{"cpu_device_count": cpus})
	default:
		client, err = loaded.NewClient(nil)
	}
	if err != nil {
		return nil, false, err
	}
	process.clients[key] = client
	if !started {
		process.first[loaded] = p
	}
	return client, true, nil
}

// environment gives the variables that the plugin must find as it is loaded.
func (p plan) environment() map[string]string {
	all := map[string]string{}
	// XLA would otherwise write its notes to itself among a cell's output.
	if _, chosen := os.LookupEnv("TF_CPP_MIN_LOG_LEVEL"); !chosen {
		all["TF_CPP_MIN_LOG_LEVEL"] = "2"
	}
	if p.offline { // libtpu would otherwise poll the cloud's metadata server
		all["TPU_SKIP_MDS_QUERY"] = "1"
	}
	if p.Topology != "" { // it opens no chip, so it must not take the machine's lock on them
		all["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "1"
	}
	if p.TPU != "" {
		all["TPU_VISIBLE_CHIPS"] = p.TPU
		all["TPU_CHIPS_PER_PROCESS_BOUNDS"] = "1,1,1"
		all["TPU_PROCESS_BOUNDS"] = "1,1,1"
	}
	return all
}

// setEnvironment has no error to give, since the names and values are well formed.
func setEnvironment(values map[string]string) (undo func()) {
	before := map[string]string{}
	for name, value := range values {
		if old, set := os.LookupEnv(name); set {
			before[name] = old
		}
		_ = os.Setenv(name, value)
	}
	return func() {
		for name := range values {
			if old, set := before[name]; set {
				_ = os.Setenv(name, old)
			} else {
				_ = os.Unsetenv(name)
			}
		}
	}
}
