from casmas_tf.preprocessing.pieces.scripts import pieces_in, scripts_of


def test_a_script_counts_from_its_second_text():
    assert scripts_of([]) == ["Latin"]
    assert scripts_of(["да да да", "12 🦉", "e\u0301 🦉"]) == ["Latin"]
    assert scripts_of(iter(["да", "нет 好", "ไทย", "ไม่"])) == ["Cyrillic", "Latin", "Thai"]


def test_han_brings_no_kana():
    assert scripts_of(["你好。", "好"]) == ["Han", "Latin"]
    assert scripts_of(["好きです", "猫のカフェ"]) == ["Han", "Hiragana", "Latin"]


def test_a_piece_needs_all_its_letters_in_the_scripts():
    pieces = ["[UNK]", "▁the", "##да", "好き", "好", "。", "🦉", "\u0301", "", "a好"]
    assert pieces_in(pieces, ["Latin"]).tolist() == [0, 1, 5, 6, 7, 8]
    assert pieces_in(pieces, ["Han", "Latin"]).tolist() == [0, 1, 4, 5, 6, 7, 8, 9]
