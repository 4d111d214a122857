package secret

import (
	"os"
	"strings"
	"testing"
)

func TestWhichValuesAreHidden(t *testing.T) {
	const never, inReports, always = "never", "in reports", "always"
	for when, lines := range map[string][]string{
		never: {
			"%env", "%env HF_TOKEN", "%env HF_TOKEN // show it", "%env THREADS=4", "%env DEVICES=0,1", "%env GREETING=hello", "%env DATA=/data/2026",
			"%env TOKENIZERS_PARALLELISM=false", "%env MAX_TOKENS=4096", "%env USE_AUTH=true", "%env HF_TOKEN=", "x := n % env", `fmt.Println("%env A_KEY=1234")`,
		},
		inReports: {"%env DB=hunter2", "%env MODEL=Qwen/Qwen2.5-0.5B", "%env TOKENIZER=bert-base", "%env GIT_AUTHOR_NAME=Ada Byron", "%env HUB=https://example.com"},
		always: {
			"%env HF_TOKEN=abc", "  %env api_key abc", `%env PASSWORD = "a b c"`, "%env GITHUB_PAT='abc' // mine", "%env DB_PASS=1234", "%env AWS_SECRET=/abc",
			"%env DB=postgres://me:pw@host/db", "%env DB=host=db password=abc", "%env W=0123456789abcdef0123", "%env HF=hf_AbCdEfGhIjKlMnOpQr",
			"// %env HF_TOKEN=abc", "\u00a0%env\u00a0HF_TOKEN=abc", "%set_env HF_TOKEN=abc", "%%env HF_TOKEN=abc", "%env export HF_TOKEN=abc",
		},
	} {
		for _, line := range lines {
			text := "a()\n" + line + "\r\nb()"
			hidden := func(result string) bool {
				return strings.HasPrefix(result, "a()\n") && strings.HasSuffix(result, "="+Hidden+"\r\nb()")
			}
			got := never
			if hidden(HideLikely(text)) && hidden(Hide(text)) {
				got = always
			} else if hidden(Hide(text)) && HideLikely(text) == text {
				got = inReports
			} else if Hide(text) != text || HideLikely(text) != text {
				got = Hide(text)
			}
			if got != when {
				t.Errorf("%q is hidden %s, want %s", line, got, when)
			}
		}
	}
}

func TestASecretIsHiddenWhereverItTurnsUp(t *testing.T) {
	t.Cleanup(func() { known.values = nil })
	file, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{
		"A_TOKEN": "s3cret", "B_TOKEN": "s3cret-longer", "PASSWORD": `a"b<c>d`, "DB": "postgres://me:hunter2@host/db",
		"SHORT_KEY": "abc", "MODEL": "resnet50", "KEY_FILE": file,
	} {
		Remember(name, value)
	}
	for text, want := range map[string]string{
		"s3cret s3cret-longer":                 "<hidden> <hidden>",
		`a"b<c>d a\"b<c>d a&#34;b&lt;c&gt;d`:   "<hidden> <hidden> <hidden>",
		"postgres://me:hunter2@host/db":        "<hidden>",
		"https://me:hunter2@other and hunter2": "https://<hidden>@other and <hidden>",
		"abc resnet50 " + file:                 "abc resnet50 " + file,
	} {
		if got := HideKnown(text); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}
