package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const exampleToken = "hf_example123"

const cellWithSecrets = "%env HF_TOKEN=" + exampleToken + "\n%env DB=" + exampleToken + "b\n%env THREADS=4\n" +
	`fmt.Println(tensor.Ones(4).Mul(len("` + exampleToken + `")).Sum().Item(), os.Getenv("THREADS"))` + "\n"

// wantNoSecret looks through the files in some folders, and inside those that are compressed.
func (u user) wantNoSecret(folders ...string) {
	u.Helper()
	search := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		contents, err := os.ReadFile(path)
		if z, notZipped := gzip.NewReader(bytes.NewReader(contents)); notZipped == nil {
			contents, err = io.ReadAll(z)
		}
		if bytes.Contains(contents, []byte(exampleToken)) {
			u.Errorf("%s has the secret", path)
		}
		return err
	}
	for _, folder := range folders {
		if err := filepath.WalkDir(folder, search); err != nil {
			u.Error(err)
		}
	}
}

func TestNoSecretReachesWhatARunWrites(t *testing.T) {
	u := newUser(t)
	if err := os.Mkdir("out", 0o700); err != nil {
		t.Fatal(err)
	}
	u.write("secret.go", cellWithSecrets+"%graph --json\n%profile --json\n%cache --json\n%hbm --json\n%env\n%report out/magic.html\n!false "+exampleToken)
	out, errs := u.gotpu("run secret.go --output out/a.ipynb --report out/a.gotpu --report out/a.html --report out/a.json --report out/a.pprof", 1)
	if strings.Contains(out+errs, exampleToken) || !strings.HasPrefix(out, "52 4\n") || !strings.Contains(errs, "false <hidden>") {
		t.Errorf("it printed %.200q and %q", out, errs)
	}
	u.wantNoSecret("out", u.shared, u.remote)
	if source := u.capture("out/a.gotpu").Graphs[0].Sources["secret.go"]; !strings.HasPrefix(source, "%env HF_TOKEN=<hidden>\n%env DB=<hidden>\n%env THREADS=4\n") {
		t.Errorf("the capture quotes %q", source)
	}
}

func TestASavedSessionTakesItsSecretFromTheEnvironment(t *testing.T) {
	u := newUser(t)
	u.pipe("%env GOTPU_TEST_TOKEN="+exampleToken+"\nos.Getenv(\"GOTPU_TEST_TOKEN\")\n%env GOTPU_TEST_TOKEN\n%save saved", 0)
	u.wantNoSecret(".")
	if _, errs := u.gotpu("run saved.ipynb", 1); !strings.Contains(errs, "GOTPU_TEST_TOKEN is not set, since its value was not saved") {
		t.Errorf("without the variable, it printed %q", errs)
	}
	t.Setenv("GOTPU_TEST_TOKEN", "another")
	if out, _ := u.gotpu("run saved.ipynb", 0); out != "\"another\"\nanother\n" {
		t.Errorf("with the variable, it printed %q", out)
	}
}

func TestANotebookThatIsRunInPlaceKeepsItsCells(t *testing.T) {
	u := newUser(t)
	u.write("a.ipynb", `{"nbformat":4,"cells":[{"cell_type":"code","source":"%env HF_TOKEN=`+exampleToken+`\n%env HF_TOKEN"}]}`)
	u.gotpu("run a.ipynb --output ./a.ipynb", 0)
	if text, _ := os.ReadFile("a.ipynb"); strings.Count(string(text), exampleToken) != 1 || !strings.Contains(string(text), "HF_TOKEN="+exampleToken) {
		t.Errorf("the notebook is now %s", text)
	}
}
