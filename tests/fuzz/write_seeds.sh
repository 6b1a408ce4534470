#!/usr/bin/env bash
# usage: write_seeds.sh FOLDER. Writes a few sound inputs for each fuzzer to start from.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1"/{array,bpe,config,image,jinja,passages,records,table,tar,weights}
cd "$1"

cp "$root"/configs/*.ini config/
cp "$root"/build/samples/patterns/rings/{01.png,10.jpg} image/

{ printf 'BM\x46\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\2\0\0\0\2\0\0\0\1\0\x18\0'; head -c 40 /dev/zero; } >image/bmp
printf 'RIFF\x1a\0\0\0WEBPVP8L\x0d\0\0\0\x2f\0\0\0\x10\7\x10\x11\x11\x88\x88\xfe\7\0' >image/webp
{
    printf 'II*\0\x08\0\0\0\6\0'
    for tag in '\0\1:\2' '\1\1:\2' '\2\1:\x08' '\6\1:\1' '\x11\1:\x56' '\x17\1:\4'; do printf '%b\3\0\1\0\0\0%b\0\0\0' "${tag%:*}" "${tag#*:}"; done
    printf '\0\0\0\0abcd'
} >image/tiff

printf 'id,text,label\n1,"a, b",yes\n2,,no\n\0' >passages/table
printf '{"text":"a","label":1}\n{"id":2,"text":"b","label":true}\n\2' >passages/lines

printf 'id,kind,a,label\n1,x,1.5,cat\n2,"y ""z""",,dog\n3,x,"1,234.5",cat\n4,x,2e3,dog\n\x3d' >table/comma
printf 'Title;;\r\n\r\na;b;label\r\n1,5;1.234;0\r\n2;NA;1\r\n\x20' >table/semicolon
printf '\xff\xfea\0\t\0b\0\n\0001\0\t\0002\0\x40' >table/wide

printf '\x93NUMPY\1\0\x38\0%-55s\n\0\0\0\1\0\2\0\1\2' "{'descr':'>i2','fortran_order':True,'shape':(4,1)}" >array/npy
printf '\0\0\x08\1\0\0\0\3\0\1\2\2' >array/idx
{ head -c 11 array/idx | gzip; printf '\2'; } >array/gzip
{ printf '\x88\xd8\x34\1\1\0\0\0\4\0\0\0'; head -c 1020 /dev/zero; printf '\5'; } >array/tokens
{ head -c 3073 /dev/zero; printf '\1'; } >array/cifar

columns='{"name":"a","role":"numbers","means":[1]},{"name":"kind","role":"categories","categories":["x"],"means":[1]},{"name":"label","role":"labels"}'
notes='{"format":1,"shape":[2],"inputs":"small","labels":"classes","table":{"header":true,"columns":['$columns']},"classes":["cat","dog"],"input_scaling":{"means":[0,0],"deviations":[1,1],"run":1}}'
printf '{"__metadata__":{"ptrain":"%s"},"w":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]}}' "${notes//\"/\\\"}" >weights/noted

vocabulary='{"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4,"<|endoftext|>":5}'
printf '\0ab ab<|endoftext|>ba\0%s\0#version: 0.2\na b\nĠ ab\n' "$vocabulary" >bpe/two_files
printf '{"added_tokens":[{"id":5,"content":"<|endoftext|>"}],"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},"model":{"type":"BPE","vocab":%s,"merges":[["a","b"],"Ġ ab"]}}\0ab  ab' "$vocabulary" >bpe/one_file

printf '{"normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"},{"type":"Replace","pattern":{"String":"b"},"content":"a"}]},"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits"},{"type":"Split","pattern":{"Regex":"a+"},"behavior":"Isolated"},{"type":"Metaspace","replacement":"▁"}]},"model":{"type":"BPE","byte_fallback":true,"vocab":{"a":0,"▁":1,"▁a":2,"<0x31>":3},"merges":["▁ a"]}}\0ab 1 a' >bpe/steps

printf '\0Ab, abé 漢[CLS]\0\0\0\0{}\0[UNK]\n[CLS]\n[SEP]\nab\n##e\n,\n' >bpe/word_pieces

template="{% for m in messages %}{{- m.role[0] ~ ':' + m['content'] | default('', true) | trim }}</s>{% endfor %}{{ 'a:' if add_generation_prompt }}"
echo "$template" >jinja/loop
echo "{% macro f(x, y=2) %}{{ x | tojson(indent=y) }}{% endmacro %}{% set s = namespace(a=[1]) %}{% for k, v in messages[-1].items() if v is not none %}{% set s.a = s.a + [k.split('o')[::-1]] %}{% else %}{% endfor %}{{ f(s.a) * 2 }}{# a #}" >jinja/macro
printf '%s\0{"text":"ab"}\n{"prompt":"a","completion":"b"}\n{"messages":[{"role":"user","content":"b"},{"role":"assistant","content":"é"}]}\n\3' "$template" >records/mixed

echo records >test_batch.bin
tar -b 1 -cf tar/archive test_batch.bin
rm test_batch.bin
